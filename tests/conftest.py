"""The `host` fixture: one test of a rewrite, run on every kind of graph that is installed."""

import os
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec

import onnx
import onnx_ir as ir
import pytest

from support import assert_close, op_types, random_inputs, reference
from tvm_ext.graph import GraphPass
from tvm_ext.report import Report, explain

pytest_plugins = ["support.boards"]

# Tests never read or fill the user's cache of compiled models, and never download tuning logs.
os.environ["TVM_EXT_CACHE"] = "off"
os.environ["TOPHUB_LOCATION"] = "NONE"
TVM_HOST = import_module("tvm_ext.system.installed").HOST_NAME if find_spec("tvm") else None


@dataclass
class Rewritten:
    model: onnx.ModelProto  # the result, as ONNX
    report: Report

    @property
    def ops(self):
        return op_types(self.model)


class OnnxHost:
    name = "onnx"

    def rewrite(self, model, passes, feeds=None, tolerance=1e-5):
        """Apply the passes, then check the values and that a second run changes nothing."""
        passes = [passes] if isinstance(passes, GraphPass) else list(passes)
        feeds = random_inputs(model) if feeds is None else feeds
        result, outputs = self._apply(model, passes, feeds)
        assert_close(outputs, reference(model, feeds), tolerance)
        return result

    def _apply(self, model, passes, feeds):
        from tvm_ext.formats import onnx_file

        loaded = onnx_file.load(model)
        with explain() as report:
            for each in passes:
                each.run(loaded.graph)
        once = ir.to_proto(loaded)
        onnx.checker.check_model(once, full_check=True)
        for each in passes:
            each.run(loaded.graph)
        assert op_types(ir.to_proto(loaded)) == op_types(once), "the passes are not idempotent"
        return Rewritten(once, report), reference(once, feeds)


class TvmHost(OnnxHost):
    """Writes the model as Relay or Relax, runs real TVM passes, and lifts what they return."""

    name = TVM_HOST

    def _apply(self, model, passes, feeds):
        from support.hosts import as_module, as_onnx, assert_same_module, run_module
        from tvm_ext.compiler.tvm_passes import tvm_pass

        with explain() as report:
            once = tvm_pass(passes)(as_module(model))
        assert_same_module(tvm_pass(passes)(once), once)
        lifted = as_onnx(once)
        if any(node.domain for node in lifted.graph.node):
            return Rewritten(lifted, report), run_module(once, feeds)
        return Rewritten(lifted, report), reference(lifted, feeds)


@pytest.fixture(params=["onnx", TVM_HOST] if TVM_HOST else ["onnx"])
def host(request):
    return OnnxHost() if request.param == "onnx" else TvmHost()


@pytest.fixture
def onnx_host():
    """For what only a file has: old opsets, names and subgraphs."""
    return OnnxHost()
