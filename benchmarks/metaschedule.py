"""Stock MetaSchedule on Relay: a search with a time limit, and builds from any moment of it."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import onnx
import tvm
from tvm import meta_schedule, relay

from tvm_ext.bench.tvm_build import import_onnx
from tvm_ext.system.files import atomic_output
from tvm_ext.targets import Cpu

# With the default of 64, half an hour would not reach every layer of a MobileNet once.
_TRIALS_PER_BATCH = 16
_RECORDS, _WORKLOADS = "database_tuning_record.json", "database_workload.json"
_HISTORY = "history.json"  # the seconds and the number of records after each batch


class _TimeIsUp(Exception):
    pass


def _channels_last(source: onnx.ModelProto) -> tvm.IRModule:
    """The model in the layout that TVM's guide advises for searched schedules."""
    passes = relay.transform
    pools = ("nn.max_pool2d", "nn.avg_pool2d", "nn.global_avg_pool2d")
    layouts = {"nn.conv2d": ["NHWC", "default"]} | {pool: ["NHWC"] for pool in pools}
    steps = [passes.SimplifyInference(), passes.FoldConstant(), passes.FoldScaleAxis()]
    steps += [passes.ConvertLayout(layouts), passes.FoldConstant()]
    with tvm.transform.PassContext(opt_level=3):
        return tvm.transform.Sequential(steps)(import_onnx(source))


def search(source: onnx.ModelProto, cpu: Cpu, folder: Path, minutes: float) -> None:
    """Fill `folder`, unless it holds a finished search that was as long."""
    if (folder / _HISTORY).exists() and _history(folder)[-1][0] >= minutes * 60:
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    os.environ["TVM_NUM_THREADS"] = str(cpu.threads)  # for the runner; building uses every core
    module = _channels_last(source)
    history = []
    start = time.monotonic()

    @meta_schedule.derived_object
    class Stopwatch(meta_schedule.measure_callback.PyMeasureCallback):
        def apply(self, *_: object) -> None:
            seconds = time.monotonic() - start
            history.append((seconds, len((folder / _RECORDS).read_bytes().splitlines())))
            with atomic_output(folder / _HISTORY) as draft:
                draft.write_text(json.dumps(history))
            if seconds >= minutes * 60:
                raise _TimeIsUp

    with suppress(_TimeIsUp):
        meta_schedule.relay_integration.tune_relay(
            module,
            {},
            tvm.target.Target(cpu.tvm_target()),
            str(folder),
            max_trials_global=10**6,
            num_trials_per_iter=_TRIALS_PER_BATCH,
            measure_callbacks=[*meta_schedule.MeasureCallback.create("default"), Stopwatch()],
            seed=0,
        )
    del os.environ["TVM_NUM_THREADS"]


def _history(folder: Path) -> list[tuple[float, int]]:
    return json.loads((folder / _HISTORY).read_bytes())


def moments(folder: Path, minutes: float, shares: Sequence[float]) -> list[tuple[float, int]]:
    """The seconds and trials at each share of the time. At 1, the running batch may finish.

    There are none until every layer has had its first batch, as MetaSchedule saves nothing sooner.
    """
    history = _history(folder)
    final = next((each for each in history if each[0] >= minutes * 60), history[-1])
    seconds_by_trials = {}
    for share in shares[:-1]:
        reached = [each for each in history if each[0] <= share * minutes * 60]
        if reached:
            seconds, trials = reached[-1]
            seconds_by_trials[trials] = seconds
    seconds, trials = final
    seconds_by_trials[trials] = seconds
    return [(seconds, trials) for trials, seconds in seconds_by_trials.items()]


def build(source: onnx.ModelProto, cpu: Cpu, folder: Path, trials: int, library: Path) -> None:
    """Build from the first so many records."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as earlier:
        shutil.copy(folder / _WORKLOADS, earlier)
        records = (folder / _RECORDS).read_bytes().splitlines(keepends=True)
        Path(earlier, _RECORDS).write_bytes(b"".join(records[:trials]))
        database = meta_schedule.database.JSONDatabase(work_dir=earlier)
        target = tvm.target.Target(cpu.tvm_target())
        built = meta_schedule.relay_integration.compile_relay(
            database, _channels_last(source), target, {}
        )
        built.export_library(str(library))
