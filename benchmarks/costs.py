"""Measures other than latency: peak memory, and the time to compile again or change a batch."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tvm_ext.bench.harness import Settings
from tvm_ext.bench.peers import OURS, Job
from tvm_ext.bench.worker import Worker
from tvm_ext.compiler.cache import FOLDER_VARIABLE
from tvm_ext.formats import onnx_file
from tvm_ext.passes.rebatch import rebatch_model
from tvm_ext.verification import reference

MEMORY_COLUMNS = ["Model", "File MB", "Compiling MB", "Running MB", "ONNX Runtime MB"]
CACHE_COLUMNS = ["Model", "First compile s", "From the cache s", "Whole process s"]
REBATCH_COLUMNS = ["Model", "Rebatch s", "With verification s"]
_COMPILE = """
import sys, time, tvm_ext.compiler
start = time.perf_counter()
tvm_ext.compiler.compile(sys.argv[1], threads=int(sys.argv[2]))
print(time.perf_counter() - start)
"""


def memory(source: onnx_file.Source, settings: Settings) -> list[str]:
    """Each figure is the peak of a new process. A running one loads the saved model."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        path, saved = Path(folder) / "model.onnx", Path(folder) / "model.compiled"
        onnx_file.save(onnx_file.load(source), path)
        feeds = reference.seeded_inputs(path)
        job = Job(path, settings.threads[0], settings.target, settings.precision, settings.db)
        job.compile().save(saved)
        sizes = [path.stat().st_size]
        for engine, each in (
            (OURS, job),
            ("saved", replace(job, path=saved)),
            ("onnxruntime", job),
        ):
            with closing(Worker(settings.timeout)) as worker:
                worker.build(engine, each, feeds)
                sizes.append(worker.peak_bytes() or 0)
    return [f"{size / 1e6:.0f}" if size else "-" for size in sizes]


def cache(source: onnx_file.Source, settings: Settings) -> list[str]:
    """Two compiles, each in a new process. The last figure adds the second's start and imports."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        onnx_file.save(onnx_file.load(source), path := Path(folder) / "model.onnx")
        command = [sys.executable, "-c", _COMPILE, str(path), str(settings.threads[0])]
        environment = {**os.environ, FOLDER_VARIABLE: str(Path(folder) / "cache")}
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            seconds.append(float(subprocess.check_output(command, env=environment)))
    return [f"{each:.2f}" for each in (*seconds, time.perf_counter() - start)]


def rebatch(source: onnx_file.Source, _: Settings) -> list[str]:
    cells = []
    for verify in (False, True):
        start = time.perf_counter()
        rebatch_model(source, 2, verify=verify)
        cells.append(f"{time.perf_counter() - start:.2f}")
    return cells


MEASURES = {
    "memory": (MEMORY_COLUMNS, memory),
    "cache": (CACHE_COLUMNS, cache),
    "rebatch": (REBATCH_COLUMNS, rebatch),
}
