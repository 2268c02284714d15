"""TVM with none of our passes or kernels."""

from pathlib import Path

import onnx

from ... import targets
from ...runtime import tvm_pool
from ...system.installed import tvm
from .. import tvm_build
from ..peers import Engine, Job, Run


def stock_library(model: Path) -> Path:
    """Where this engine keeps its build of a model, or finds one."""
    return model.with_suffix(".stock.so")


def _build(job: Job) -> Run:
    tvm_pool.use(job.threads)
    source = onnx.load(job.path)
    # The slowest build of all, and the same for any number of threads, so it is kept.
    library = stock_library(job.path)
    if not library.exists():
        target = targets.resolve(job.target, job.threads).tvm_target()
        tvm_build.build_stock(source, target).export_library(str(library))
    inputs, _ = tvm_build.interface(source)
    return tvm_build.executor(tvm.runtime.load_module(str(library)), tvm.cpu(), inputs).run


ENGINE = Engine(tvm_build.VERSION, _build)
