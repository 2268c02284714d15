"""Our passes and kernels, between TVM's own importer and its own build."""

import onnx

from ... import targets
from ...compiler.tvm_passes import pipeline
from ...runtime import tvm_pool
from ...system.installed import tvm
from .. import tvm_build
from ..peers import Engine, Job, Run


def _build(job: Job) -> Run:
    tvm_pool.use(job.threads)
    source = onnx.load(job.path)
    target = tvm.target.Target(targets.resolve(job.target, job.threads).tvm_target())
    module = pipeline(target, threads=job.threads)(tvm_build.import_onnx(source))
    inputs, _ = tvm_build.interface(source)
    return tvm_build.executor(tvm_build.build(module, target), tvm.cpu(), inputs).run


ENGINE = Engine(tvm_build.VERSION, _build)
