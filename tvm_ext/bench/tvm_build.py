"""A model through TVM's own importer, build and executor, with or without our passes."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from .. import targets
from ..runtime import tvm_pool
from ..runtime.base import TensorSpec
from ..system.installed import tvm
from .peers import Feeds, Job, Run
from .stock_remote import build_stock, has_relay, interface

tvm = tvm


def build(job: Job, with_our_passes: bool) -> Run:
    os.environ["TOPHUB_LOCATION"] = "NONE"  # or relay.build downloads tuning logs
    tvm_pool.use(job.threads)
    source, target = onnx.load(job.path), targets.resolve(job.target, job.threads).tvm_target()
    if with_our_passes:
        built = _build_with_our_passes(source, target)
    else:
        # The slowest build of all, and the same for any number of threads, so it is kept.
        library = stock_library(job.path)
        if not library.exists():
            build_stock(source, target).export_library(str(library))
        built = tvm.runtime.load_module(str(library))
    inputs = interface(source)[0]
    return _graph_executor(built, inputs) if has_relay() else _virtual_machine(built, inputs)


def stock_library(model: Path) -> Path:
    """Where the `stock` engine keeps its build of a model, or finds one."""
    return model.with_suffix(".stock.so")


def import_onnx(source: onnx.ModelProto) -> Any:
    """The module that TVM's own importer makes, with its weights bound."""
    shapes = {spec.name: spec.shape for spec in interface(source)[0]}
    if has_relay():
        from tvm import relay

        return relay.frontend.from_onnx(source, shapes, freeze_params=True)[0]
    from tvm.relax.frontend.onnx import from_onnx

    return from_onnx(source, shapes)


def _build_with_our_passes(source: onnx.ModelProto, settings: dict[str, Any]) -> Any:
    from ..compiler.tvm_passes import pipeline

    target = tvm.target.Target(settings)
    module = pipeline(target, threads=settings["num-cores"])(import_onnx(source))
    if not has_relay():
        return tvm.compile(module, target)
    from tvm import relay

    return relay.build(module, target)


def _graph_executor(library: Any, specs: list[TensorSpec]) -> Run:
    """Tensors and functions are looked up once, as a program that cares for speed would."""
    from tvm.contrib.graph_executor import GraphModule

    executor = GraphModule(library["default"](tvm.cpu()))
    inputs = {spec.name: executor.get_input(spec.name) for spec in specs}
    outputs = [executor.get_output(index) for index in range(executor.get_num_outputs())]

    def run(feeds: Feeds) -> list[np.ndarray]:
        for name, tensor in inputs.items():
            tensor.copyfrom(feeds[name])
        executor.run()
        return [output.numpy() for output in outputs]

    return run


def _virtual_machine(executable: Any, specs: list[TensorSpec]) -> Run:
    from tvm import relax

    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    inputs = {spec.name: tvm.runtime.empty(spec.shape, spec.dtype.name) for spec in specs}

    def run(feeds: Feeds) -> list[np.ndarray]:
        result = main(*(tensor.copyfrom(feeds[name]) for name, tensor in inputs.items()))
        return [each.numpy() for each in ([result] if hasattr(result, "numpy") else result)]

    return run
