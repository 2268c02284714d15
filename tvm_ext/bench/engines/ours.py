"""`tvm_ext.compile`."""

from typing import cast

from ...compiler.driver import compile_with
from ...compiler.options import CompileOptions
from ...kernels.selection import Precision
from ...runtime.base import Model
from ...system.installed import tvm
from ..peers import Engine, Job


def options_of(job: Job) -> CompileOptions:
    precision = cast(Precision, job.precision)  # Selection refuses any other.
    return CompileOptions(target=job.target, threads=job.threads, precision=precision, db=job.db)


def compile_job(job: Job) -> Model:
    """Compile afresh, since the time that it takes is measured."""
    return compile_with(job.path, options_of(job), cache=False)


ENGINE = Engine(f"TVM {tvm.__version__}", lambda job: compile_job(job).run)
