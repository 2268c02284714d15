"""Every way from a model to running code. Each fills its arena with NaN before a call."""

import ctypes
import functools
import subprocess
from pathlib import Path
from unittest import mock

import numpy as np
import psutil

import tvm_ext
from tvm_ext.codegen import regions
from tvm_ext.compiler import tvm_passes
from tvm_ext.runtime import memory, standalone, tvm_pool

from .hosts import as_module, stock_runner

NAN_BYTE = 0xFF


def in_process(model):
    arena = memory.allocate(model.arena_bytes)
    model._idle_arenas[:] = [(arena, arena.ctypes.data)]

    def run(feeds):
        arena[:] = NAN_BYTE
        return model.run(feeds)

    return run


def saved_and_loaded(model, folder):
    model.save(folder / "net.so")
    return in_process(tvm_ext.load(folder / "net.so"))


def from_archive(model, folder):
    threads = model.code.threads
    standalone.save_standalone(model, folder / "net.a", threads)
    link = ["cc", "-shared", "-u", "net_run", "net.a", "-lm", "-pthread", "-o", "archive.so"]
    subprocess.run(link, cwd=folder, check=True)
    listing = subprocess.check_output(["nm", "--defined-only", folder / "archive.so"], text=True)
    places = {name: int(at, 16) for at, _, name in map(str.split, listing.splitlines())}
    entry = ctypes.CDLL(folder / "archive.so").net_run
    arena = ctypes.cast(entry, ctypes.c_void_p).value - places["net_run"] + places["arena"]

    def run(feeds):
        ctypes.memset(arena, NAN_BYTE, standalone.arena_bytes(model, threads))
        outputs = [np.empty(spec.shape, spec.dtype) for spec in model.outputs]
        for array in outputs:
            ctypes.memset(array.ctypes.data, NAN_BYTE, array.nbytes)
        entry(*(ctypes.c_void_p(array.ctypes.data) for array in (*feeds.values(), *outputs)))
        return outputs

    return run


def plain_build(proto, cpu):
    with mock.patch.object(regions, "embed", wraps=regions.embed) as embed:
        module = tvm_passes.pipeline(cpu)(as_module(proto))
    runner = stock_runner(module, cpu)

    def run(feeds):
        for call in embed.call_args_list:
            _spoil_workspace(call.args[0].arena_bytes)
        return tvm_pool.call(cpu.threads, runner, feeds)

    return run


def _spoil_workspace(size):
    """TVM hands the block that it has just been given back to the next request of that size."""
    runtime = _runtime()
    runtime.TVMBackendAllocWorkspace.restype = ctypes.c_void_p
    block = runtime.TVMBackendAllocWorkspace(1, 0, ctypes.c_uint64(size + 8), 0, 64)
    ctypes.memset(block, NAN_BYTE, size)
    runtime.TVMBackendFreeWorkspace(1, 0, ctypes.c_void_p(block))


@functools.cache
def _runtime():
    paths = [Path(region.path) for region in psutil.Process().memory_maps()]
    libraries = [ctypes.CDLL(path) for path in paths if path.name.startswith("libtvm")]
    return next(each for each in libraries if hasattr(each, "TVMBackendAllocWorkspace"))
