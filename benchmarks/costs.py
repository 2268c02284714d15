"""Measures other than latency: peak memory, and the time to compile again or change a batch."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from tvm_ext.bench.engines.ours import compile_job
from tvm_ext.bench.harness import Settings
from tvm_ext.bench.peers import OURS, SAVED
from tvm_ext.bench.worker import Worker
from tvm_ext.compiler.cache import FOLDER_VARIABLE
from tvm_ext.formats import onnx_file
from tvm_ext.passes.rebatch import rebatch_model
from tvm_ext.verification.samples import seeded_inputs

MEMORY_COLUMNS = ["Model", "File MB", "Compiling MB", "Running MB", "ONNX Runtime MB"]
CACHE_COLUMNS = ["Model", "First compile s", "From the cache s", "Whole process s"]
REBATCH_COLUMNS = ["Model", "Rebatch s", "With verification s"]
_COMPILE = """
import sys, time
from tvm_ext import compile
start = time.perf_counter()
compile(sys.argv[1], threads=int(sys.argv[2]))
print(time.perf_counter() - start)
"""


def memory(source: onnx_file.Source, settings: Settings) -> list[str]:
    """The file's size, and the peaks of new processes. A running one loads the saved model."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        path = Path(folder) / "model.onnx"
        saved = Path(folder) / "model.compiled"
        onnx_file.save(onnx_file.load(source), path)
        feeds = seeded_inputs(path)
        job = settings.job(path, settings.threads[0])
        compile_job(job).save(saved)
        sizes = [path.stat().st_size]
        jobs = {OURS: job, SAVED: replace(job, path=saved), "onnxruntime": job}
        for engine, each in jobs.items():
            with closing(Worker(settings.timeout)) as worker:
                worker.build(engine, each, feeds)
                sizes.append(worker.peak_bytes() or 0)
    return [f"{size / 1e6:.0f}" if size else "-" for size in sizes]


def cache(source: onnx_file.Source, settings: Settings) -> list[str]:
    """Two compiles, each in a new process. The last figure adds the second's start and imports."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        path = Path(folder) / "model.onnx"
        onnx_file.save(onnx_file.load(source), path)
        command = [sys.executable, "-c", _COMPILE, str(path), str(settings.threads[0])]
        environment = {**os.environ, FOLDER_VARIABLE: str(Path(folder) / "cache")}
        seconds = []
        for _ in range(2):
            start = time.perf_counter()
            seconds.append(float(subprocess.check_output(command, env=environment)))
    return [f"{each:.2f}" for each in (*seconds, time.perf_counter() - start)]


def rebatch(source: onnx_file.Source, _: Settings) -> list[str]:
    """Seconds to change the batch to 2, without and with verification."""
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
