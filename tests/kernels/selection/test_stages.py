"""The groups that matching makes, and the jobs that layout makes of them."""

from dataclasses import FrozenInstanceError

import numpy as np
import onnx_ir as ir
import pytest

from support import weights
from support.kernels import check, described, model_of
from tvm_ext.formats import onnx_file
from tvm_ext.formats.onnx_normalize import normalize
from tvm_ext.kernels.records import SEPARATE, Record, Records
from tvm_ext.kernels.selection.layout import jobs, lay_out
from tvm_ext.kernels.selection.match import groups, match_groups, match_nodes
from tvm_ext.kernels.selection.settings import SelectionSettings

CONSTANTS = {
    "expand": weights(24, 8, 1, 1),
    "depthwise": weights(24, 1, 3, 3),
    "wide": weights(24, 8, 3, 3),
    "project": weights(8, 24, 1, 1),
    "mix": weights(24, 24, 1, 1),
    "matrix": weights(9, 9),
}
CHANNELS_LAST = "x = Transpose<perm=[0, 3, 1, 2]>(given)"
BLOCK = """e = Conv(x, expand) a = Relu(e) d = Conv<group=24>(a, depthwise)
    m = GlobalAveragePool(d) f = Conv(m, mix) g = Sigmoid(f) gated = Mul(d, g)
    y = Conv(gated, project)"""


def model(body, outputs="y"):
    first = "" if body.startswith("x =") else CHANNELS_LAST
    shape = [1, 9, 9, 8] if first else [1, 8, 9, 9]
    return model_of(f"{first} {body}", {"given": weights(*shape) / 4}, outputs, **CONSTANTS)


def stages(body, outputs="y", cpu=None, records=None):
    """The graph, what stage 1 makes of it, and the jobs of stage 2."""
    cpu = cpu or described()
    graph = normalize(onnx_file.load(model(body, outputs)[0])).graph
    settings = SelectionSettings(cpu, records=records or Records())
    matched = match_groups(match_nodes(graph, cpu), settings)
    return graph, matched, [job for job, _ in lay_out(matched, cpu)]


def kinds(body, outputs="y", **options):
    _, matched, _ = stages(body, outputs, **options)
    return [type(each) for each in matched.groups if not isinstance(each, groups.ViewGroup)]


def test_the_first_two_stages_leave_the_graph_alone():
    graph, matched, _ = stages(BLOCK)
    untouched = normalize(onnx_file.load(model(BLOCK)[0])).graph
    assert ir.to_proto(graph) == ir.to_proto(untouched)
    with pytest.raises(FrozenInstanceError):
        matched.groups[0].epilogue = ()


@pytest.mark.parametrize(
    ("after", "outputs", "fused"),
    [
        ("y = Relu(c)", "y", ["Relu"]),
        ("s = Sigmoid(c) y = Mul(c, s)", "y", ["Sigmoid", "Mul"]),
        ("r = Relu(c) y = Softmax(r)", "y", ["Relu"]),
        ("r = Relu(c) y = Tanh(r)", "y r", ["Relu"]),
        ("y = Relu(c) z = Tanh(c)", "y z", []),
    ],
)
def test_an_epilogue_is_the_longest_run_with_one_result(after, outputs, fused):
    _, matched, _ = stages(f"c = Conv(x, wide) {after}", outputs)
    (conv,) = (each for each in matched.groups if isinstance(each, groups.ConvGroup))
    assert [node.op_type for node in conv.epilogue] == fused
    check(*model(f"c = Conv(x, wide) {after}", outputs))


def test_a_squeeze_excite_block_takes_every_fusion_of_a_window():
    _, matched, _ = stages(BLOCK)
    _, window, mean, excite, project = matched.groups
    assert isinstance(window, groups.SummedWindow)
    assert isinstance(window.main, groups.ExpandedWindow)
    assert [node.op_type for node in window.main.expansion.epilogue] == ["Relu"]
    assert isinstance(mean, groups.MeanOfSums) and mean.sums is window.sums
    assert isinstance(excite, groups.ConvGroup)
    assert isinstance(project, groups.GatedConv) and project.gate is excite.result
    check(*model(BLOCK))


CONV, FORMULA = groups.ConvGroup, groups.FormulaGroup


@pytest.mark.parametrize(
    ("body", "outputs", "expected"),
    [
        ("e = Conv(x, expand) y = Conv<group=24>(e, depthwise)", "y", [groups.ExpandedWindow]),
        ("e = Conv(x, expand) y = Conv<group=24>(e, depthwise)", "y e", [CONV, CONV]),
        ("e = Conv(x, wide) y = Conv<group=24>(e, depthwise)", "y", [CONV, CONV]),
        ("e = Conv(x, expand) y = Conv(e, project)", "y", [CONV, CONV]),
        ("c = Conv(x, wide) y = GlobalAveragePool(c)", "y", [CONV, FORMULA]),
        (
            "p = MaxPool<kernel_shape=[2, 2]>(x) y = GlobalMaxPool(p)",
            "y",
            [groups.PoolGroup, FORMULA],
        ),
        ("m = GlobalMaxPool(x) g = Mul(x, m) y = Conv(g, expand)", "y", [FORMULA, CONV]),
        (
            "m = GlobalMaxPool(x) g = Mul(x, m) y = Conv(g, expand)",
            "y m",
            [FORMULA, groups.GatedConv],
        ),
        ("m = GlobalMaxPool(x) g = Mul(x, m) y = Conv(g, wide)", "y m", [FORMULA, FORMULA, CONV]),
        ("s = MatMul(x, x) p = Softmax(s) y = MatMul(p, x)", "y", [groups.Attention]),
        (
            "s = MatMul(x, x) p = Softmax<axis=2>(s) y = MatMul(p, x)",
            "y",
            [groups.MatMulGroup, FORMULA, groups.MatMulGroup],
        ),
        (
            "s = MatMul(x, x) p = Softmax(s) y = MatMul(p, matrix)",
            "y",
            [groups.MatMulGroup, FORMULA, groups.DenseGroup],
        ),
    ],
)
def test_what_is_fused_and_what_is_not(body, outputs, expected):
    assert kinds(body, outputs) == expected
    check(*model(body, outputs))


def test_a_processor_with_no_float_vectors_sums_no_mean_on_the_way():
    assert groups.SummedWindow not in kinds(BLOCK, cpu=described(like_dsp=True))


def test_a_record_keeps_groups_apart():
    _, matched, _ = stages(BLOCK)
    keys = {key for each in matched.fusions.values() for key in each}
    assert {key.kind for key in keys} == {"expansion", "gate"}
    apart = kinds(BLOCK, records=Records(dict.fromkeys(keys, Record(SEPARATE))))
    assert apart == [CONV, groups.SummedWindow, groups.MeanOfSums, CONV, FORMULA, CONV]


def test_an_expansion_of_planes_gets_a_kernel_of_its_own():
    body = "x = Identity(given) e = Conv(x, expand) y = Conv<group=24>(e, depthwise)"
    assert kinds(body) == [groups.ExpandedWindow]
    layer, window, *_ = stages(body)[2]
    assert isinstance(layer, jobs.LayerJob) and window.source.buffer is layer.results.output.buffer
    check(*model(body))


@pytest.mark.parametrize(("last", "copies"), [("Transpose<perm=[0, 2, 3, 1]>", 0), ("Identity", 1)])
def test_layers_keep_their_channels_last_and_only_the_caller_costs_a_copy(last, copies):
    found = stages(f"c = Conv(x, wide) p = Conv(c, project) y = {last}(p)")[2]
    first, second, *rest = found
    assert [type(job) for job in rest] == [jobs.LoopsJob] * copies + [jobs.Export]
    assert first.results.output.is_row_major
    assert second.numbers.source.buffer is first.results.output.buffer
    assert np.prod(second.numbers.source.shape) == first.results.output.size
