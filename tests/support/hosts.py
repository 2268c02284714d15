"""Models as Relay or Relax modules, whichever is installed, and back."""

import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import onnx_ir as ir
import tvm

from tvm_ext import targets
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize
from tvm_ext.hosts import current
from tvm_ext.hosts.lift.lifted import Lifted
from tvm_ext.hosts.write.ops import WRITES
from tvm_ext.runtime.vm import open_vm
from tvm_ext.system.installed import HAS_RELAY


def as_module(model):
    """Through our own writer, which keeps the model's ops.

    Round becomes the host's `round`, which is never lifted: Relay's breaks ties otherwise.
    """
    graph = normalize(onnx_file.load(model)).graph
    with patch.dict(WRITES, Round=lambda w, node: w.op("round", w.x(node))):
        return current.adapter.module_of(Lifted("main", graph))[0]


def stock_module(model):
    """Through TVM's importer, as users get it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if HAS_RELAY:
            from tvm import relay

            return relay.frontend.from_onnx(model)[0]
        from tvm.relax.frontend.onnx import from_onnx

        return from_onnx(model)


def as_onnx(module):
    """The lifted graph. Whatever could not be lifted is a node of another domain."""
    graph = current.adapter.lift(module).main.graph
    return ir.to_proto(ir.Model(graph, ir_version=10))


def run_module(module, feeds):
    """On the virtual machine, with the inputs in the order of `feeds`."""
    with tempfile.TemporaryDirectory() as folder:
        current.backend.build_vm(module, targets.resolve("host", 1), Path(folder))
        return open_vm(Path(folder))(list(feeds.values()))


def stock_runner(module, cpu=None):
    """A function of feeds, made with a plain `relay.build` or `tvm.compile`."""
    target = tvm.target.Target(targets.resolve(cpu).tvm_target())
    if HAS_RELAY:
        return executor_of(tvm.relay.build(module, target))
    return executor_of(tvm.compile(module, target))


def executor_of(library):
    """The same, from what those builds return or export."""
    if HAS_RELAY:
        from tvm.contrib import graph_executor

        executor = graph_executor.GraphModule(library["default"](tvm.cpu()))

        def run(feeds):
            executor.run(**feeds)
            return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]

        return run
    main = tvm.relax.VirtualMachine(library, tvm.cpu())["main"]
    return lambda feeds: arrays_of(main(*map(tvm.runtime.tensor, feeds.values())))


def aot_runner(module, folder):
    """The same with Relay's AOT executor, which runs only from an exported library."""
    target = tvm.target.Target(targets.resolve().tvm_target())
    built = tvm.relay.build(module, target, executor=tvm.relay.backend.Executor("aot"))
    built.export_library(folder / "aot.so")
    library = tvm.runtime.load_module(folder / "aot.so")
    executor = tvm.runtime.executor.AotModule(library["default"](tvm.cpu()))

    def run(feeds):
        executor.set_input(**feeds)
        executor.run()
        return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]

    return run


def arrays_of(result):
    return [result.numpy()] if hasattr(result, "numpy") else [each.numpy() for each in result]


def stock_build(module, feeds):
    return stock_runner(module)(feeds)


def assert_same_module(actual, expected):
    if HAS_RELAY:
        actual, expected = map(tvm.relay.transform.InferType(), (actual, expected))
    else:
        assert tvm.relax.analysis.check_well_formed(actual)
    tvm.ir.assert_structural_equal(actual, expected)
