"""Reductions and softmax."""

import onnx_ir as ir

from ....graph import require
from ...operator_names import REDUCTIONS
from ..call import HostCall, ints, lifts, rank

_OF_TRUTHS = {"max": "ReduceMax", "any": "ReduceMax", "min": "ReduceMin", "all": "ReduceMin"}


def _reduced_axes(c: HostCall) -> list[int]:
    """The axes that the call reduces, ascending."""
    count = rank(c.x)
    given = c.attr("axis")
    require(count and given != [], "nothing is reduced")
    if given is None:
        return list(range(count))
    listed = [given] if isinstance(given, int) else given
    axes = {axis % count for axis in listed}
    require(len(axes) == len(listed), "it names an axis twice")
    if c.attr("exclude"):
        axes = set(range(count)) - axes
    require(axes, "nothing is reduced")
    return sorted(axes)


@lifts(*REDUCTIONS, "all", "any")
def _reduce(c: HostCall) -> ir.Value:
    keep = int(c.attr("keepdims"))
    if c.dtype == "bool" and c.name in _OF_TRUTHS:
        require(0 not in (c.x.shape or ()), "the tensor is empty")
        counts = c.op("Cast", c.x, to=int(ir.DataType.FLOAT))
        extreme = c.op(_OF_TRUTHS[c.name], counts, ints(_reduced_axes(c)), keepdims=keep)
        return c.op("Cast", extreme, to=int(ir.DataType.BOOL))
    require(c.name in REDUCTIONS, "it is not of truth values")
    kinds = ["float"] if c.name == "mean" else ["float", "int32", "int64"]
    c.needs(*kinds)
    return c.op(REDUCTIONS[c.name], c.x, ints(_reduced_axes(c)), keepdims=keep)


@lifts("variance")
def _variance(c: HostCall) -> ir.Value:
    c.needs("float")
    require(not c.attr("unbiased"), "it divides by n - 1")
    axes = ints(_reduced_axes(c))
    mean = c.tensors(2)[1] if len(c.args) > 1 else c.op("ReduceMean", c.x, axes, keepdims=1)
    require(len(c.args) == 1 or rank(mean) == rank(c.x), "the mean has another rank")
    squares = c.op("Pow", c.op("Sub", c.x, mean), c.scalar(2))
    return c.op("ReduceMean", squares, axes, keepdims=int(c.attr("keepdims")))


@lifts("std")
def _deviation(c: HostCall) -> ir.Value:
    return c.op("Sqrt", _variance(c))


@lifts("nn.l2_normalize")
def _l2_normalize(c: HostCall) -> ir.Value:
    c.needs("float")
    squares = c.op("ReduceSum", c.op("Mul", c.x, c.x), ints(_reduced_axes(c)), keepdims=1)
    return c.op("Div", c.x, c.op("Sqrt", c.op("Max", squares, c.scalar(c.attr("eps")))))


@lifts("argmax", "argmin")
def _arg_reduce(c: HostCall) -> ir.Value:
    c.tensors(1)
    axes = _reduced_axes(c)
    require(len(axes) == 1 and c.x.dtype == ir.DataType.FLOAT, "it flattens, or is not of floats")
    index = c.op(
        "ArgMax" if c.name == "argmax" else "ArgMin",
        c.x,
        axis=axes[0],
        keepdims=int(c.attr("keepdims")),
        select_last_index=int(c.attr("select_last_index", default=0)),
    )
    return index if c.dtype == "int64" else c.op("Cast", index, to=int(ir.DataType.INT32))


@lifts("nn.softmax", "nn.log_softmax")
def _softmax(c: HostCall) -> ir.Value:
    c.needs("float")
    return c.op("LogSoftmax" if "log" in c.name else "Softmax", c.x, axis=c.attr("axis"))
