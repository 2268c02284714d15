"""Running sums, sorts and Fourier transforms."""

import numpy as np
import onnx_ir as ir

from ....graph import attribute, opset_of, require
from ....graph.ops import axis_of
from ....graph.query import operand, optional_operand
from ...lift.nests import Expr
from ..builder import ExprBuilder, fixed_integer, input_rank, size_along, writes

_DFT_TAKES_AXIS_AS_INPUT = 20


@writes("CumSum")
def _cumsum(w: ExprBuilder, node: ir.Node) -> Expr:
    require(not attribute(node, "reverse"), "the importer turns it round")
    axis = fixed_integer(node, 1) % input_rank(node)
    return w.op("cumsum", w.x(node), axis, exclusive=bool(attribute(node, "exclusive")))


@writes("TopK")
def _top_k(w: ExprBuilder, node: ir.Node) -> list[Expr]:
    count = fixed_integer(node, 1, attribute(node, "k", 0))
    require(count > 0, "the hosts take a count of zero for all")
    largest = bool(attribute(node, "largest", 1))
    order = {"is_ascend": not largest} if w.is_relay else {"largest": largest}
    both = w.op("topk", w.x(node), count, axis_of(node), "both", dtype="int64", **order)
    return [w.item(both, 0), w.item(both, 1)]


@writes("DFT")
def _dft(w: ExprBuilder, node: ir.Node) -> Expr:
    require(w.is_relay, "Relax has no such operator")
    assert node.graph is not None
    require(opset_of(node.graph) >= _DFT_TAKES_AXIS_AS_INPUT, "the importer has the older form")
    count = input_rank(node)
    is_whole = optional_operand(node, 1) is None and not attribute(node, "onesided")
    require(is_whole and size_along(operand(node, 0), -1) == 2, "it is not complex throughout")
    require(fixed_integer(node, 2, -2) % count == count - 2, "the signal is not on the last axis")
    parts = [w.op("take", w.x(node), w.constant(np.array(i, np.int32)), -1) for i in range(2)]
    spectrum = w.op("dft", *parts, bool(attribute(node, "inverse")))
    return w.op("stack", w.Tuple([w.item(spectrum, 0), w.item(spectrum, 1)], w.span), count - 1)


@writes("STFT")
def _stft(w: ExprBuilder, node: ir.Node) -> Expr:
    require(w.is_relay, "Relax has no such operator")
    require(size_along(operand(node, 0), -1) == 1, "the signal is complex")
    require(optional_operand(node, 2) is not None, "it has no window")
    window = operand(node, 2)
    length = size_along(window, 0)
    spectra = w.op(
        "stft",
        w.op("squeeze", w.x(node), [-1]),
        n_fft=length,
        hop_length=fixed_integer(node, 1),
        window=w.native(window),
        onesided=bool(attribute(node, "onesided", 1)),
    )
    return w.op("transpose", spectra, [0, 2, 1, 3])
