"""The `host` fixture: one test of a rewrite, run on every kind of graph that is installed."""

from dataclasses import dataclass

import onnx
import onnx_ir as ir
import pytest

from support import assert_close, op_types, random_inputs, reference
from tvm_ext.graph import GraphPass, Report, explain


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
        from tvm_ext.hosts import onnx_file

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


@pytest.fixture(params=["onnx"])
def host(request):
    return OnnxHost()


@pytest.fixture
def onnx_host():
    """For what only a file has: old opsets, names and subgraphs."""
    return OnnxHost()
