"""What Relay's and Relax's elementwise, shape and reduction operators mean in ONNX."""

from typing import Any

import numpy as np
import onnx_ir as ir

from ...graph import constant, dtype_of, require
from .call import HostCall, ints, lifts, rank, sizes

_NUMBER = ("float", "int", "uint")
# Relax pads with the constant in any other mode.
_RELAX_PAD_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}

# Both hosts' `round` is missing on purpose: it need not take halves to even.
FLOAT_UNARY = {
    **{name: name.capitalize() for name in ("exp", "log", "sqrt", "erf", "sigmoid", "tanh")},
    **{name: name.capitalize() for name in ("sin", "cos", "tan", "floor", "ceil", "sign")},
    "nn.relu": "Relu",
}
SIGNED_UNARY = {"negative": "Neg", "abs": "Abs"}
ARITHMETIC = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
COMPARISONS = {
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
LOGICAL = {"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"}
REDUCTIONS = {name: f"Reduce{name.capitalize()}" for name in ("sum", "mean", "max", "min", "prod")}


@lifts(*FLOAT_UNARY)
def _float_unary(c: HostCall) -> Any:
    c.needs("float")
    return c.op(FLOAT_UNARY[c.name], c.x)


@lifts(*SIGNED_UNARY)
def _signed_unary(c: HostCall) -> Any:
    c.needs("float", "int")
    return c.op(SIGNED_UNARY[c.name], c.x)


@lifts(*ARITHMETIC)
def _arithmetic(c: HostCall) -> Any:
    require(c.dtype != "bool", "ONNX has no arithmetic on bool")
    return c.op(ARITHMETIC[c.name], *c.tensors(2))


@lifts("power")
def _power(c: HostCall) -> Any:
    c.needs("float")
    return c.op("Pow", *c.tensors(2))


@lifts(*COMPARISONS, "not_equal")
def _comparison(c: HostCall) -> Any:
    require(c.x.dtype != ir.DataType.BOOL, "ONNX does not order bool")
    if c.name == "not_equal" and c.x.dtype is not None and c.x.dtype.is_floating_point():
        # To the hosts a NaN is no more unequal to anything than it is equal.
        return c.op("Or", c.op("Less", *c.tensors(2)), c.op("Greater", *c.tensors(2)))
    result = c.op(COMPARISONS.get(c.name, "Equal"), *c.tensors(2))
    return c.op("Not", result) if c.name == "not_equal" else result


@lifts(*LOGICAL)
def _logical(c: HostCall) -> Any:
    c.needs("bool")
    return c.op(LOGICAL[c.name], *c.tensors(len(c.args)))


@lifts("isnan", "isfinite")
def _float_class(c: HostCall) -> Any:
    require(c.x.dtype == ir.DataType.FLOAT, "it is not of floats")
    if c.name == "isnan":
        return c.op("IsNaN", c.x)
    return c.op("Less", c.op("Abs", c.x), np.array(np.inf, np.float32))


@lifts("floor_mod")
def _floor_mod(c: HostCall) -> Any:
    c.needs("int", "uint")
    return c.op("Mod", *c.tensors(2))


@lifts("where")
def _where(c: HostCall) -> Any:
    require(c.x.dtype == ir.DataType.BOOL, "the condition is not bool")
    return c.op("Where", *c.tensors(3))


@lifts("rsqrt")
def _rsqrt(c: HostCall) -> Any:
    c.needs("float")
    return c.op("Reciprocal", c.op("Sqrt", c.x))


@lifts("square")
def _square(c: HostCall) -> Any:
    c.needs(*_NUMBER)
    return c.op("Mul", c.x, c.x)


@lifts("nn.silu")
def _silu(c: HostCall) -> Any:
    c.needs("float")
    return c.op("Mul", c.x, c.op("Sigmoid", c.x))


@lifts("nn.gelu", "nn.gelu_tanh")
def _gelu(c: HostCall) -> Any:
    c.needs("float")
    return c.op("Gelu", c.x, approximate="tanh" if c.name.endswith("tanh") else "none")


@lifts("nn.leaky_relu", "nn.leakyrelu")
def _leaky_relu(c: HostCall) -> Any:
    c.needs("float")
    return c.op("LeakyRelu", c.x, alpha=float(c.attr("alpha")))


@lifts("nn.prelu")
def _prelu(c: HostCall) -> Any:
    c.needs("float")
    x, slope = c.tensors(2)
    require(rank(slope) == 1, "the slope is no vector")
    return c.op("PRelu", x, c.along(slope, c.attr("axis")))


@lifts("nn.bias_add")
def _bias_add(c: HostCall) -> Any:
    x, bias = c.tensors(2)
    return c.op("Add", x, c.along(bias, c.attr("axis")))


@lifts("clip")
def _clip(c: HostCall) -> Any:
    c.needs(*_NUMBER)
    bounds = [c.attr("a_min"), c.attr("a_max")]
    require(None not in bounds, "a bound is symbolic")
    # Where the bounds cross, the hosts give the lower one and ONNX the upper.
    bounds[1] = max(bounds)
    if not c.dtype.startswith("float"):
        limits = np.iinfo(c.dtype)
        bounds = [int(min(max(bound, limits.min), limits.max)) for bound in bounds]
    with np.errstate(over="ignore"):
        return c.op("Clip", c.x, *map(c.scalar, bounds))


@lifts("cast", "astype", "cast_like")
def _cast(c: HostCall) -> Any:
    return c.op("Cast", c.x, to=int(ir.DataType.from_numpy(np.dtype(c.dtype))))


@lifts("copy")
def _copy(c: HostCall) -> Any:
    return c.op("Identity", c.x)


@lifts("nn.dropout")
def _dropout(c: HostCall) -> Any:
    mask = c.builder.constant(np.broadcast_to(c.scalar(1), c.shape))
    return c.op("Identity", c.x), mask


@lifts("squeeze", "expand_dims")
@lifts("reshape", "reshape_like", "contrib_reverse_reshape", "flatten", "nn.batch_flatten")
def _reshape(c: HostCall) -> Any:
    require(c.dims.count(None) <= 1 and 0 not in c.dims, "the target cannot be a constant")
    if constant(c.x) is not None:
        return c.reshape(c.x, c.shape)
    return c.op("Reshape", c.x, ints([-1 if size is None else size for size in c.dims]))


@lifts("transpose", "permute_dims")
def _transpose(c: HostCall) -> Any:
    count = len(c.dims)
    require(count, "a scalar has no axes")
    axes = c.attr("axes") or range(count - 1, -1, -1)
    return c.op("Transpose", c.x, perm=[axis % count for axis in axes])


@lifts("layout_transform")
def _layout_transform(c: HostCall) -> Any:
    """A transpose, with a reshape on each side where a layout such as NCHW8c splits an axis."""
    if c.attr("permutation"):
        return c.op("Transpose", c.x, perm=c.attr("permutation"))
    source, wanted = c.attr("src_layout"), c.attr("dst_layout")
    require(source and wanted, "the index map is no permutation")
    before, after = ([axis for axis in layout if axis.isalpha()] for layout in (source, wanted))
    if source.isupper() and wanted.isupper():
        return c.op("Transpose", c.x, perm=[before.index(axis) for axis in after])
    have, want = dict(zip(before, sizes(c.x))), dict(zip(after, c.shape))
    require(np.prod(sizes(c.x)) == np.prod(c.shape), "the layout pads")
    require(all(have[a] == want[a] for a in have if a.islower() and a in want), "factors differ")

    def parts(axes: list[str], other: list[str]) -> list[str]:
        split = [a for a in other if a.islower() and a not in axes]
        return [p for a in axes for p in ([a, a.lower()] if a.lower() in split else [a])]

    fine = {a: min(have.get(a, want.get(a, 0)), want.get(a, have.get(a, 0))) for a in have | want}
    old, new = parts(before, after), parts(after, before)
    value = c.x if old == before else c.op("Reshape", c.x, ints([fine[a] for a in old]))
    value = c.op("Transpose", value, perm=[old.index(axis) for axis in new])
    return value if new == after else c.op("Reshape", value, ints(c.shape))


@lifts("broadcast_to", "broadcast_to_like")
def _broadcast(c: HostCall) -> Any:
    return c.op("Expand", c.x, ints(c.shape))


@lifts("zeros", "ones", "zeros_like", "ones_like")
def _filled(c: HostCall) -> Any:
    return c.op("Expand", c.scalar(c.name.startswith("ones")), ints(c.shape))


@lifts("full", "full_like")
def _full(c: HostCall) -> Any:
    fills = [arg for arg in c.args if isinstance(arg, ir.Value)]
    fill = constant(fills[-1]) if fills else None
    require(fill is not None and fill.ndim == 0, "the fill value is not constant")
    require(c.dtype != "bool" or fill in (0, 1), "hosts differ on which numbers are true")
    return c.op("Expand", np.asarray(fill).astype(c.dtype), ints(c.shape))


@lifts("shape_of")
def _shape_of(c: HostCall) -> Any:
    return c.builder.constant(np.array(sizes(c.x), c.dtype))


@lifts("shape_to_tensor")
def _shape_to_tensor(c: HostCall) -> Any:
    require(c.attr("shape") is not None, "the shape is not static")
    return c.builder.constant(np.array(c.attr("shape"), c.dtype))


@lifts("tile")
def _tile(c: HostCall) -> Any:
    shape = (1,) * (len(c.dims) - rank(c.x)) + sizes(c.x)
    require(0 not in shape, "the tensor is empty")
    return c.op("Tile", c.reshape(c.x, shape), ints(c.shape) // ints(shape))


@lifts("repeat")
def _repeat(c: HostCall) -> Any:
    require(c.attr("axis") is not None and 0 not in c.shape, "it flattens")
    shape, cut = sizes(c.x), c.attr("axis") % len(c.dims) + 1
    column = c.op("Reshape", c.x, ints([*shape[:cut], 1, *shape[cut:]]))
    copies = c.op("Expand", column, ints([*shape[:cut], c.attr("repeats"), *shape[cut:]]))
    return c.op("Reshape", copies, ints(c.shape))


@lifts("concatenate", "concat", "stack")
def _concat(c: HostCall) -> Any:
    parts, axis = c.args[0], c.attr("axis")
    require(axis is not None and all(isinstance(part, ir.Value) for part in parts), "it flattens")
    axis %= len(c.dims)
    if c.name == "stack":
        require(0 not in c.shape, "the tensor is empty")
        parts = [c.reshape(part, [*c.shape[:axis], 1, *c.shape[axis + 1 :]]) for part in parts]
    return c.op("Concat", *parts, axis=axis)


@lifts("split")
def _split(c: HostCall) -> Any:
    axis = c.attr("axis") % len(c.dims)
    require(not hasattr(c.kind, "dims"), "there is one part")
    lengths = [part.dims[axis] for part in c.kind]
    require(None not in lengths and sum(lengths) == sizes(c.x)[axis], "the parts overlap")
    return tuple(c.builder.node("Split", [c.x, ints(lengths)], len(lengths), axis=axis).outputs)


@lifts("strided_slice")
def _strided_slice(c: HostCall) -> Any:
    begin, shape = c.attr("begin"), sizes(c.x)
    require(begin and 0 not in c.shape, "the bounds are symbolic or the result is empty")
    axes = [axis % len(shape) for axis in c.attr("axes") or range(len(begin))]
    steps = [] if c.attr("slice_mode") == "size" else c.attr("strides", default=[])
    require(set(steps[len(axes) :]) <= {1}, "it has more strides than starts")
    steps = [*steps, *[1] * len(axes)][: len(axes)]
    require(None not in [*begin, *steps], "a bound is symbolic")
    require(all(c.shape[a] == n for a, n in enumerate(shape) if a not in axes), "bounds are short")
    starts = [slice(b, None, s).indices(shape[a])[0] for a, b, s in zip(axes, begin, steps)]
    # The ends follow from the result's shape, whichever way the host spells them.
    ends = [b + (c.shape[a] - 1) * s + np.sign(s) for a, b, s in zip(axes, starts, steps)]
    ends = [np.iinfo(np.int64).min if end < 0 else end for end in ends]
    return c.op("Slice", c.x, ints(starts), ints(ends), ints(axes), ints(steps))


@lifts("dynamic_strided_slice")
def _dynamic_slice(c: HostCall) -> Any:
    x, begin, end, steps = c.tensors(4)
    fixed = constant(steps)
    if fixed is None or (fixed < 0).any():
        # Going backwards from before the first element, the host gives nothing and ONNX that one.
        # ONNX Runtime also reads the largest integer as "to the end" in either direction.
        lengths = np.array(sizes(x), dtype_of(end))
        zero = np.zeros_like(lengths)
        is_empty = c.op("And", c.op("Less", steps, zero), c.op("Less", begin, -lengths))
        begin = c.op("Where", is_empty, zero, begin)
        end = c.op("Where", is_empty, zero, c.op("Min", end, lengths))
    return c.op("Slice", x, begin, end, ints(range(rank(x))), steps)


@lifts("scatter_elements")
def _scatter_elements(c: HostCall) -> Any:
    require(c.attr("reduction") == "update", "it accumulates")
    return c.op("ScatterElements", *c.tensors(3), axis=c.attr("axis"))


@lifts("take")
def _take(c: HostCall) -> Any:
    x, indices = c.tensors(2)
    axis, mode = c.attr("axis"), c.attr("mode")
    require(not c.attr("batch_dims") and mode in ("fast", "clip", "wrap"), "ONNX has no such mode")
    require(indices.dtype in (ir.DataType.INT32, ir.DataType.INT64), "ONNX has no such indices")
    length = int(np.prod(sizes(x))) if axis is None else sizes(x)[axis]
    if axis is None:
        x, axis = c.reshape(x, [length]), 0
    first, last, count = (np.array(n, str(indices.dtype).lower()) for n in (0, length - 1, length))
    fixed: Any = constant(indices)
    if mode == "clip":
        safe = c.op("Clip", indices, first, last) if fixed is None else fixed.clip(first, last)
    elif mode == "wrap":
        safe = c.op("Mod", indices, count) if fixed is None else fixed % count
    else:
        safe = indices
    safe = safe if isinstance(safe, ir.Value) else np.asarray(safe, first.dtype)
    return c.op("Gather", x, safe, axis=axis)


@lifts("nn.pad")
def _pad(c: HostCall) -> Any:
    c.needs(*_NUMBER)
    widths = np.reshape(c.attr("pad_width"), (-1, 2))
    mode = c.attr("pad_mode")
    if not c.is_relay:
        mode = _RELAX_PAD_MODES.get(mode, "constant")
    require(len(widths) == len(c.dims) and widths.min(initial=0) >= 0, "it crops")
    if mode == "reflect":
        lengths = zip(widths.max(axis=1), c.x.shape or ())
        fits = all(width < size for width, size in lengths if width and isinstance(size, int))
        require(fits, "it reflects more than once")
    if mode != "constant":
        return c.op("Pad", c.x, ints(widths.T.ravel()), mode=mode)
    fill: Any = constant(c.args[1]) if len(c.args) > 1 else c.attr("pad_value")
    require(fill is not None and np.size(fill) == 1, "the fill value is not constant")
    return c.op("Pad", c.x, ints(widths.T.ravel()), np.reshape(fill, ()).astype(c.dtype))


def _reduced_axes(c: HostCall) -> list[int]:
    count, given = rank(c.x), c.attr("axis")
    require(count and given != [], "nothing is reduced")
    listed = [given] if isinstance(given, int) else range(count) if given is None else given
    axes = {axis % count for axis in listed}
    require(len(axes) == len(listed), "it names an axis twice")
    if c.attr("exclude") and given is not None:
        axes = set(range(count)) - axes
    require(axes, "nothing is reduced")
    return sorted(axes)


@lifts(*REDUCTIONS)
def _reduce(c: HostCall) -> Any:
    if c.dtype == "bool" and c.name in ("max", "min"):
        counts, keep = c.op("Cast", c.x, to=int(ir.DataType.FLOAT)), int(c.attr("keepdims"))
        extreme = c.op(REDUCTIONS[c.name], counts, ints(_reduced_axes(c)), keepdims=keep)
        return c.op("Cast", extreme, to=int(ir.DataType.BOOL))
    c.needs(*(["float"] if c.name == "mean" else ["float", "int32", "int64"]))
    keep = int(c.attr("keepdims"))
    return c.op(REDUCTIONS[c.name], c.x, ints(_reduced_axes(c)), keepdims=keep)


@lifts("variance")
def _variance(c: HostCall) -> Any:
    c.needs("float")
    require(not c.attr("unbiased"), "it divides by n - 1")
    axes = ints(_reduced_axes(c))
    mean = c.args[1] if len(c.args) > 1 else c.op("ReduceMean", c.x, axes, keepdims=1)
    require(len(c.args) == 1 or rank(mean) == rank(c.x), "the mean has another rank")
    squares = c.op("Pow", c.op("Sub", c.x, mean), c.scalar(2))
    return c.op("ReduceMean", squares, axes, keepdims=int(c.attr("keepdims")))


@lifts("argmax", "argmin")
def _arg_reduce(c: HostCall) -> Any:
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
