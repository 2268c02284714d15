"""ONNX ops in Relay or Relax. The host's importer converts what is missing or declined here.

An op is listed because it is common and the importer is slow, because the importer is wrong for
it, or so that it lifts to the same node again.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx_ir as ir

from ...graph import attribute, constant, dtype_of, rank_of, require, static_shape
from ...graph.extents import block_shuffle
from ...graph.query import operand, optional_operand
from ...graph.roundings import ceil_axes, counts_pads
from ..lift.ops import ARITHMETIC, COMPARISONS, FLOAT_UNARY, LOGICAL, REDUCTIONS, SIGNED_UNARY

if TYPE_CHECKING:
    from .writer import Writer

Write = Callable[["Writer", ir.Node], Any]
WRITES: dict[str, Write] = {}

_DIRECT = {
    op_type: name
    for table in (FLOAT_UNARY, SIGNED_UNARY, ARITHMETIC, COMPARISONS, LOGICAL)
    for name, op_type in table.items()
} | {"Where": "where", "Pow": "power"}
_REDUCTIONS = {op_type: name for name, op_type in REDUCTIONS.items()}


def writes(*op_types: str) -> Callable[[Write], Write]:
    def register(function: Write) -> Write:
        WRITES.update(dict.fromkeys(op_types, function))
        return function

    return register


def _x(w: "Writer", node: ir.Node) -> Any:
    return w.native(node.inputs[0])


def _scalar(w: "Writer", node: ir.Node, number: float) -> Any:
    return w.constant(np.array(number, dtype_of(node.inputs[0])))


def _fixed(node: ir.Node, index: int, default: Any = None) -> Any:
    """An input that the host takes as an attribute."""
    value = optional_operand(node, index)
    data = constant(value)
    require(value is None or data is not None, "the input is not constant")
    return default if data is None else data.tolist()


def _rank(node: ir.Node) -> int:
    count = rank_of(node.inputs[0])
    require(count is not None, "the rank is unknown")
    return count or 0


def _sizes(value: ir.Value | None) -> list[int]:
    shape = static_shape(value)
    require(shape is not None and 0 not in shape, "the shape is not static")
    return list(shape or ())


@writes(*_DIRECT)
def _direct(w: "Writer", node: ir.Node) -> Any:
    name, args = _DIRECT[node.op_type], [w.native(value) for value in node.inputs]
    require(name != "power" or len(set(map(dtype_of, node.inputs))) == 1, "mixed dtypes")
    if node.op_type not in ("Max", "Min"):
        return w.op(name, *args)
    result = args[0]
    for arg in args[1:]:
        result = w.op(name, result, arg)
    return result


@writes("Identity")
def _identity(w: "Writer", node: ir.Node) -> Any:
    return _x(w, node)


@writes("Reciprocal")
def _reciprocal(w: "Writer", node: ir.Node) -> Any:
    return w.op("divide", _scalar(w, node, 1), _x(w, node))


@writes("IsInf")
def _is_inf(w: "Writer", node: ir.Node) -> Any:
    # Nothing equals NaN, which so stands for a sign that is not looked for.
    signs = {"detect_positive": math.inf, "detect_negative": -math.inf}
    wanted = [value for name, value in signs.items() if attribute(node, name, 1)] or [math.nan]
    tests = [w.op("equal", _x(w, node), _scalar(w, node, value)) for value in wanted]
    return w.op("logical_or", *tests) if tests[1:] else tests[0]


@writes("Mod")
def _modulo(w: "Writer", node: ir.Node) -> Any:
    require(str(dtype_of(node.inputs[0])).startswith("float"), "the importer has integers right")
    x, y = map(w.native, node.inputs)
    rest, zero = w.op("mod", x, y), _scalar(w, node, 0)
    if attribute(node, "fmod", 0):
        return rest
    # The result takes the sign of y. The host's x − floor(x / y) · y loses digits, and infinities.
    opposed = w.op("less", w.op("multiply", rest, w.op("sign", y)), zero)
    return w.op("where", opposed, w.op("add", rest, y), rest)


@writes("BitShift")
def _bit_shift(w: "Writer", node: ir.Node) -> Any:
    """A count outside the type's width shifts everything out, which the host leaves undefined."""
    x, count = map(w.native, node.inputs)
    last = _scalar(w, node, 8 * np.dtype(dtype_of(node.inputs[0])).itemsize - 1)
    name = "left_shift" if attribute(node, "direction") == "LEFT" else "right_shift"
    safe = w.op("minimum", w.op("maximum", count, _scalar(w, node, 0)), last)
    emptied = w.op(name, w.op(name, x, last), _scalar(w, node, 1))
    return w.op("where", w.op("equal", safe, count), w.op(name, x, safe), emptied)


@writes("SpaceToDepth")
def _space_to_depth(w: "Writer", node: ir.Node) -> Any:
    require(attribute(node, "mode", "DCR") == "CRD", "the importer has the older mode")
    split, order = block_shuffle(node, _sizes(node.inputs[0]))
    blocks = w.op("transpose", w.op("reshape", _x(w, node), list(split)), list(order))
    return w.op("reshape", blocks, _sizes(node.outputs[0]))


@writes("Dropout")
def _dropout(w: "Writer", node: ir.Node) -> Any:
    require(not _fixed(node, 2), "it is training")
    if len(node.outputs) == 1:
        return _x(w, node)
    return [_x(w, node), w.constant(np.ones(_sizes(node.inputs[0]), bool))]


@writes("Cast")
def _cast(w: "Writer", node: ir.Node) -> Any:
    return w.op("cast", _x(w, node), str(ir.DataType(attribute(node, "to")).numpy()))


@writes("Clip")
def _clip(w: "Writer", node: ir.Node) -> Any:
    low, high = _fixed(node, 1), _fixed(node, 2)
    result = _x(w, node)
    if low is not None and high is not None and low <= high and max(-low, high) < 2**53:
        return w.op("clip", result, low, high)
    result = result if low is None else w.op("maximum", result, _scalar(w, node, low))
    return result if high is None else w.op("minimum", result, _scalar(w, node, high))


@writes("HardSigmoid", "HardSwish")
def _hard_sigmoid(w: "Writer", node: ir.Node) -> Any:
    swish, x = node.op_type == "HardSwish", _x(w, node)
    alpha = _scalar(w, node, attribute(node, "alpha", 1 / 6 if swish else 0.2))
    beta = _scalar(w, node, attribute(node, "beta", 0.5))
    gate = w.op("clip", w.op("add", w.op("multiply", x, alpha), beta), 0.0, 1.0)
    return w.op("multiply", x, gate) if swish else gate


@writes("Gelu")
def _gelu(w: "Writer", node: ir.Node) -> Any:
    x, exact = _x(w, node), attribute(node, "approximate", "none") == "none"
    if not w.is_relay:
        return w.op("nn.gelu" if exact else "nn.gelu_tanh", x)
    if exact:
        curve = w.op("erf", w.op("divide", x, _scalar(w, node, math.sqrt(2))))
    else:
        cube = w.op("multiply", w.op("power", x, _scalar(w, node, 3)), _scalar(w, node, 0.044715))
        inner = w.op("multiply", w.op("add", x, cube), _scalar(w, node, math.sqrt(2 / math.pi)))
        curve = w.op("tanh", inner)
    doubled = w.op("multiply", x, w.op("add", curve, _scalar(w, node, 1)))
    return w.op("multiply", doubled, _scalar(w, node, 0.5))


@writes("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(w: "Writer", node: ir.Node) -> Any:
    if node.op_type == "Reshape" and static_shape(node.outputs[0]) is None:
        require(not attribute(node, "allowzero"), "a zero is a size")
        return w.op("reshape", _x(w, node), _fixed(node, 1))
    return w.op("reshape", _x(w, node), _sizes(node.outputs[0]))


@writes("Expand")
def _expand(w: "Writer", node: ir.Node) -> Any:
    return w.op("broadcast_to", _x(w, node), _sizes(node.outputs[0]))


@writes("Tile")
def _tile(w: "Writer", node: ir.Node) -> Any:
    return w.op("tile", _x(w, node), _fixed(node, 1))


@writes("Transpose")
def _transpose(w: "Writer", node: ir.Node) -> Any:
    perm = attribute(node, "perm")
    return w.op("transpose", _x(w, node), perm and list(perm))


@writes("Concat")
def _concat(w: "Writer", node: ir.Node) -> Any:
    parts = w.Tuple([w.native(value) for value in node.inputs], w.span)
    return w.op("concatenate", parts, attribute(node, "axis"))


@writes("Split")
def _split(w: "Writer", node: ir.Node) -> Any:
    axis = attribute(node, "axis", 0) % _rank(node)
    lengths = _fixed(node, 1) or [_sizes(value)[axis] for value in node.outputs]
    if len(lengths) == 1:
        return _x(w, node)
    parts = w.op("split", _x(w, node), np.cumsum(lengths[:-1]).tolist(), axis)
    return [w.item(parts, index) for index in range(len(lengths))]


@writes("Slice")
def _slice(w: "Writer", node: ir.Node) -> Any:
    shape, result, starts = _sizes(node.inputs[0]), _sizes(node.outputs[0]), _fixed(node, 1)
    axes = [axis % len(shape) for axis in _fixed(node, 3, range(len(starts)))]
    steps = _fixed(node, 4, [1] * len(starts))
    begin = [min(max(s + shape[a] * (s < 0), 0), shape[a] - 1) for a, s in zip(axes, starts)]
    steps = [step if result[a] > 1 else 1 for a, step in zip(axes, steps)]
    end = [b + (result[a] - 1) * s + (1 if s > 0 else -1) for a, b, s in zip(axes, begin, steps)]
    end = [-shape[a] - 1 if e < 0 else e for a, e in zip(axes, end)]
    return w.op("strided_slice", _x(w, node), begin=begin, end=end, strides=steps, axes=axes)


@writes("Gather")
def _gather(w: "Writer", node: ir.Node) -> Any:
    axis, fixed = attribute(node, "axis", 0) % _rank(node), constant(node.inputs[1])
    if fixed is None:
        return w.op("take", _x(w, node), w.native(node.inputs[1]), axis, mode="wrap")
    if (fixed < 0).any():
        fixed = np.asarray(fixed % _sizes(node.inputs[0])[axis], fixed.dtype)
    return w.op("take", _x(w, node), w.constant(fixed), axis, mode="fast")


@writes("Pad")
def _pad(w: "Writer", node: ir.Node) -> Any:
    pads, count = _fixed(node, 1), _rank(node)
    mode = attribute(node, "mode", "constant")
    require(min(pads) >= 0 and (mode == "constant" or not w.is_relay), "it is unusual")
    axes = [axis % count for axis in _fixed(node, 3, range(count))]
    widths = dict(zip(axes, zip(pads, pads[len(axes) :])))
    pairs = [widths.get(axis, (0, 0)) for axis in range(count)]
    fill = np.ravel(_fixed(node, 2, 0)).item()
    if w.is_relay:
        return w.op("nn.pad", _x(w, node), pairs, _scalar(w, node, fill))
    mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
    return w.op("nn.pad", _x(w, node), [n for pair in pairs for n in pair], mode, float(fill))


@writes(*_REDUCTIONS)
def _reduce(w: "Writer", node: ir.Node) -> Any:
    axes = _fixed(node, 1)
    if not axes and attribute(node, "noop_with_empty_axes"):
        return _x(w, node)
    keep = bool(attribute(node, "keepdims", 1))
    return w.op(_REDUCTIONS[node.op_type], _x(w, node), axes or None, keep)


@writes("Softmax", "LogSoftmax")
def _softmax(w: "Writer", node: ir.Node) -> Any:
    name = "nn.softmax" if node.op_type == "Softmax" else "nn.log_softmax"
    return w.op(name, _x(w, node), attribute(node, "axis", -1))


def _window(node: ir.Node) -> dict[str, Any]:
    count = _rank(node) - 2
    require(count <= 3 and attribute(node, "auto_pad", "NOTSET") == "NOTSET", "it is unusual")
    return {
        "strides": list(attribute(node, "strides", [1] * count)),
        "padding": list(attribute(node, "pads", [0] * 2 * count)),
        "dilation": list(attribute(node, "dilations", [1] * count)),
    }


@writes("Conv", "ConvTranspose")
def _convolution(w: "Writer", node: ir.Node) -> Any:
    count, options = _rank(node) - 2, _window(node)
    name, groups = f"nn.conv{count}d", attribute(node, "group", 1)
    weight, bias = operand(node, 1), optional_operand(node, 2)
    shape = _sizes(weight)
    if node.op_type == "ConvTranspose":
        require(attribute(node, "output_shape") is None, "the padding is implied")
        name += "_transpose"
        options["output_padding"] = list(attribute(node, "output_padding", [0] * count))
        options["kernel_layout"] = "IO" + "DHW"[3 - count :]
    if w.is_relay:
        options["kernel_size"] = shape[2:]
        options["channels"] = shape[0] if node.op_type == "Conv" else shape[1] * groups
    y = w.op(name, _x(w, node), w.weight(weight), groups=groups, **options, **w.apart(node))
    if bias is None:
        return y
    if w.is_relay:
        return w.op("nn.bias_add", y, w.native(bias))
    data, column = constant(bias), [_sizes(bias)[0], *[1] * count]
    if data is None:
        return w.op("add", y, w.op("reshape", w.native(bias), column))
    return w.op("add", y, w.constant(data.reshape(column)))


def _transposed(w: "Writer", matrix: ir.Value) -> Any:
    data = constant(matrix)
    return w.op("transpose", w.native(matrix), [1, 0]) if data is None else w.constant(data.T)


@writes("MatMul")
def _matmul(w: "Writer", node: ir.Node) -> Any:
    a, weight = _x(w, node), operand(node, 1)
    if not w.is_relay:
        return w.op("matmul", a, w.weight(weight), **w.apart(node))
    # Relay's importer would copy the weights for each sample of a batch.
    require(rank_of(weight) == 2, "both operands are batched")
    if _rank(node) == 2:
        return w.op("nn.dense", a, _transposed(w, weight))
    rows = w.op("reshape", a, [-1, _sizes(weight)[0]])
    return w.op("reshape", w.op("nn.dense", rows, _transposed(w, weight)), _sizes(node.outputs[0]))


@writes("Gemm")
def _gemm(w: "Writer", node: ir.Node) -> Any:
    a, weight, bias = _x(w, node), operand(node, 1), optional_operand(node, 2)
    a = w.op("transpose", a, [1, 0]) if attribute(node, "transA") else a
    # Relay's dense takes [N, K] and Relax's matmul [K, N].
    is_ready = bool(attribute(node, "transB")) == w.is_relay
    b = w.weight(weight) if is_ready else _transposed(w, weight)
    y = w.op("nn.dense" if w.is_relay else "matmul", a, b, **w.apart(node))

    def scaled(value: Any, name: str) -> Any:
        factor = attribute(node, name, 1.0)
        return value if factor == 1 else w.op("multiply", value, _scalar(w, node, factor))

    y = scaled(y, "alpha")
    if bias is None or attribute(node, "beta") == 0:
        return y
    if (data := constant(bias)) is not None and attribute(node, "beta", 1.0) != 1:
        return w.op("add", y, w.constant(np.asarray(data * attribute(node, "beta"), data.dtype)))
    return w.op("add", y, scaled(w.native(bias), "beta"))


@writes("MaxPool", "AveragePool")
def _pool(w: "Writer", node: ir.Node) -> Any:
    if len(node.outputs) > 1:
        return _max_pool_with_indices(w, node)
    options, kind = _window(node), "max" if node.op_type == "MaxPool" else "avg"
    kernel = list(attribute(node, "kernel_shape"))
    axes = ceil_axes(node)
    if kind == "avg":
        options["count_include_pad"] = counts_pads(node)
    options["ceil_mode"] = bool(axes)
    if any(axis.size is None for axis in axes) and not counts_pads(node):
        # At some sizes the host's ceil_mode would start a window in the padding.
        options["padding"] = [axis.before for axis in axes] + [axis.floor_pad for axis in axes]
        options["ceil_mode"] = False
    return w.op(f"nn.{kind}_pool{len(kernel)}d", _x(w, node), pool_size=kernel, **options)


@writes("LpPool")
def _lp_pool(w: "Writer", node: ir.Node) -> Any:
    """The importers miscount a window that overhangs, so the sum is over explicit zeros."""
    options, axes, kernel = _window(node), ceil_axes(node), list(attribute(node, "kernel_shape"))
    if axes:
        options["padding"] = [axis.before for axis in axes] + [axis.floor_pad for axis in axes]
    dtype, p = np.dtype(dtype_of(node.inputs[0])), attribute(node, "p", 2)
    wide = np.promote_types(dtype, np.float32)
    power, taps, root = (w.constant(np.array(n, wide)) for n in (p, math.prod(kernel), 1 / p))
    powers = w.op("power", w.op("abs", w.op("cast", _x(w, node), wide.name)), power)
    name = f"nn.avg_pool{len(kernel)}d"
    mean = w.op(name, powers, pool_size=kernel, count_include_pad=True, **options)
    return w.op("cast", w.op("power", w.op("multiply", mean, taps), root), dtype.name)


def _max_pool_with_indices(w: "Writer", node: ir.Node) -> list[Any]:
    """Gather each window into a row. An index counts through the whole input."""
    require(not attribute(node, "storage_order"), "it counts by columns")
    before, after = _sizes(node.inputs[0]), _sizes(node.outputs[0])
    window, kernel = _window(node), attribute(node, "kernel_shape")
    places = np.zeros((1, 1), np.int64)  # in one channel, by window and tap
    for axis, (size, count) in enumerate(zip(before[2:], after[2:])):
        starts = np.arange(count) * window["strides"][axis] - window["padding"][axis]
        taps = starts[:, None] + np.arange(kernel[axis]) * window["dilation"][axis]
        inside = (taps >= 0) & (taps < size)
        require(inside.any(axis=1).all(), "a window is all padding")
        # In place of padding, read the window's first element again.
        taps = np.where(inside, taps, np.take_along_axis(taps, inside.argmax(1)[:, None], 1))
        places = places[:, None, :, None] * size + taps[:, None]
        places = places.reshape(-1, math.prod(kernel[: axis + 1]))
    channels, plane = math.prod(before[:2]), math.prod(before[2:])
    planes = w.op("reshape", _x(w, node), [channels, plane])
    rows = w.op("take", planes, w.constant(places), 1, mode="clip")
    largest = w.op("max", rows, [2], True)
    beyond = w.constant(np.array(plane, np.int64))
    found = w.op("where", w.op("equal", rows, largest), w.constant(places), beyond)
    offsets = w.constant(np.arange(channels, dtype=np.int64)[:, None] * plane)
    indices = w.op("add", w.op("min", found, [2], False), offsets)
    return [w.op("reshape", each, after) for each in (largest, indices)]


@writes("GlobalAveragePool")
def _global_average(w: "Writer", node: ir.Node) -> Any:
    count = _rank(node) - 2
    require(1 <= count <= 3, "it is unusual")
    return w.op(f"nn.adaptive_avg_pool{count}d", _x(w, node), [1] * count)


@writes("BatchNormalization")
def _batch_norm(w: "Writer", node: ir.Node) -> Any:
    require(not attribute(node, "training_mode"), "it uses the batch's own statistics")
    options = {"epsilon": attribute(node, "epsilon", 1e-5)}
    options |= {} if w.is_relay else {"training": False}
    return w.item(w.op("nn.batch_norm", *map(w.native, node.inputs), axis=1, **options), 0)


@writes("LayerNormalization")
def _layer_norm(w: "Writer", node: ir.Node) -> Any:
    count, shape = _rank(node), _sizes(node.inputs[1])
    last_axis = attribute(node, "axis", -1) % count == count - 1
    require(last_axis and len(node.outputs) == len(shape) == 1, "it is unusual")
    shift = w.native(optional_operand(node, 2))
    shift = w.constant(np.zeros(shape, dtype_of(node.inputs[1]))) if shift is None else shift
    epsilon = attribute(node, "epsilon", 1e-5)
    return w.op("nn.layer_norm", _x(w, node), w.native(node.inputs[1]), shift, -1, epsilon)
