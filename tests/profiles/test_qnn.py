"""Qualcomm's own compiler judges the qnn profile, with no CPU fallback."""

import pytest

from benchmarks.qnn_agreement import htp_session
from support import assert_close, random_inputs, reference
from support.repair_cases import QNN
from tvm_ext.passes.repair import repair

pytest.importorskip("onnxruntime_qnn")


@pytest.mark.parametrize("name", QNN)
def test_the_compiler_refuses_the_graph_and_takes_its_repair(onnx_host, name):
    model = QNN[name]()
    assert htp_session(model.SerializeToString()) is None
    repaired = onnx_host.rewrite(model, repair("qnn")).model
    assert htp_session(repaired.SerializeToString()) is not None


@pytest.mark.parametrize("name", ["window attention", "pixel shuffle", "dilated max pool"])
def test_the_compiled_repair_computes_the_original(onnx_host, name):
    model = QNN[name]()
    repaired = onnx_host.rewrite(model, repair("qnn")).model
    feeds = random_inputs(model)
    outputs = htp_session(repaired.SerializeToString()).run(None, feeds)
    assert_close(outputs, reference(model, feeds), tolerance=2e-2)  # it runs in half precision
