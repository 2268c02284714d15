"""Models as Relay or Relax modules, whichever is installed, and back."""

import tempfile
import warnings
from pathlib import Path

import onnx_ir as ir
import tvm

from tvm_ext import compat, targets
from tvm_ext.hosts import onnx_file
from tvm_ext.hosts.lifted import Lifted
from tvm_ext.hosts.onnx_normalize import normalize


def as_module(model):
    """Through our own writer, which keeps the model's ops."""
    graph = normalize(onnx_file.load(model)).graph
    return compat.adapter().module_of(Lifted("main", graph))[0]


def stock_module(model):
    """Through TVM's importer, as users get it."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if compat.HAS_RELAY:
            from tvm import relay

            return relay.frontend.from_onnx(model)[0]
        from tvm.relax.frontend.onnx import from_onnx

        return from_onnx(model)


def as_onnx(module):
    """The lifted graph. Whatever could not be lifted is a node of another domain."""
    graph = compat.adapter().LiftedModule(module).main.graph
    return ir.to_proto(ir.Model(graph, ir_version=10))


def run_module(module, feeds):
    """On the virtual machine, with the inputs in the order of `feeds`."""
    with tempfile.TemporaryDirectory() as folder:
        compat.backend().build_vm(module, targets.resolve("host", 1), Path(folder))
        return compat.backend().open_vm(Path(folder))(list(feeds.values()))


def stock_build(module, feeds):
    """With a plain `relay.build` or `tvm.compile`."""
    target = tvm.target.Target(targets.resolve("host").tvm_target())
    if compat.HAS_RELAY:
        from tvm import relay
        from tvm.contrib import graph_executor

        runner = graph_executor.GraphModule(relay.build(module, target)["default"](tvm.cpu()))
        runner.run(**feeds)
        return [runner.get_output(i).numpy() for i in range(runner.get_num_outputs())]
    machine = tvm.relax.VirtualMachine(tvm.compile(module, target), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, feeds.values()))
    return [result.numpy()] if hasattr(result, "numpy") else [each.numpy() for each in result]


def assert_same_module(actual, expected):
    if compat.HAS_RELAY:
        actual, expected = map(tvm.relay.transform.InferType(), (actual, expected))
    else:
        assert tvm.relax.analysis.check_well_formed(actual)
    tvm.ir.assert_structural_equal(actual, expected)
