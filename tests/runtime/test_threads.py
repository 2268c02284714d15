"""A model's own thread pool: its size, its sleep, its end, forks, and threads that fall behind."""

import gc
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import tvm

import tvm_ext
from support import assert_close, random_inputs, reference, stored
from tvm_ext.runtime import tvm_pool
from tvm_ext.targets import machine

pytestmark = pytest.mark.skipif(len(machine.allowed_cpus()) < 2, reason="needs two CPUs")


@pytest.fixture(scope="module", params=[stored.layers, stored.filtered], ids=["static", "vm"])
def saved(request, make_case, tmp_path_factory):
    case, path = make_case(request.param()), tmp_path_factory.mktemp("saved") / "net.so"
    case.compiled(threads=2).save(path)
    return case, path


def threads():
    return set(os.listdir("/proc/self/task"))


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_callers_share_one_pool_that_sleeps(saved):
    case, path = saved
    before, model = threads(), tvm_ext.load(path)
    assert_close(model.run(case.feeds), case.expected)
    (helper,) = threads() - before
    for _ in range(5):
        request = threading.Thread(target=model.run, args=(case.feeds,))
        request.start()
        request.join()
    wait_until(lambda: threads() - before == {helper})
    wait_until(lambda: "(sleeping)" in Path(f"/proc/self/task/{helper}/status").read_text())


def test_nothing_is_left_of_a_freed_model(saved):
    case, path = saved

    def libraries():
        return {each.path for each in psutil.Process().memory_maps() if "tvm-ext-" in each.path}

    before = threads(), libraries()
    model = tvm_ext.load(path)
    model.run(case.feeds)
    assert threads() - before[0] and libraries() - before[1]
    del model
    gc.collect()
    wait_until(lambda: threads() <= before[0] and libraries() <= before[1])


def test_a_forked_worker_runs_and_exits_cleanly(saved):
    code = f"""
import os, sys, numpy, tvm_ext
model = tvm_ext.load({str(saved[1])!r})
feeds = {{s.name: numpy.full(s.shape, 3, s.dtype) for s in model.inputs}}
first = model.run(feeds)
for calls in (0, 2):
    if not (worker := os.fork()):
        for _ in range(calls):
            assert all(map(numpy.array_equal, model.run(feeds), first))
        sys.exit(0)
    assert os.waitpid(worker, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_threads_that_share_one_core_give_right_values(net):
    """The helper is then descheduled at every point of its work."""
    before, allowed = threads(), os.sched_getaffinity(0)
    model = tvm_ext.compile(net.proto, threads=4)
    samples = [random_inputs(net.proto, seed) for seed in range(3)]
    expected = [reference(net.proto, feeds) for feeds in samples]
    model.run(net.feeds)
    try:
        for thread in (0, *map(int, threads() - before)):
            os.sched_setaffinity(thread, {min(allowed)})
        for call in range(300):
            assert_close(model.run(samples[call % 3]), expected[call % 3])
    finally:
        os.sched_setaffinity(0, allowed)


def test_tvms_pool_has_the_threads_asked_for():
    before = os.sched_getaffinity(0)
    assert [tvm_pool.call(count, tvm.runtime.num_threads) for count in (2, 1, 2)] == [2, 1, 2]
    assert os.sched_getaffinity(0) == before


def test_other_threads_make_no_more_of_tvms_pools():
    def size_from_a_new_thread():
        with ThreadPoolExecutor(1) as fresh:
            return fresh.submit(tvm_pool.call, 2, tvm.runtime.num_threads).result()

    size_from_a_new_thread()
    before = threads()
    assert [size_from_a_new_thread() for _ in range(3)] == [2, 2, 2]
    wait_until(lambda: threads() <= before)
