"""Operators that reshape, reorder, repeat or fill."""

import numpy as np
import onnx_ir as ir

from ....graph import Declined, constant, dtype_of, require
from ..call import HostCall, ints, lifts, rank, sizes


@lifts("squeeze", "expand_dims")
@lifts("reshape", "reshape_like", "contrib_reverse_reshape", "flatten", "nn.batch_flatten")
def _reshape(c: HostCall) -> ir.Value:
    require(c.dims.count(None) <= 1 and 0 not in c.dims, "the target cannot be a constant")
    if constant(c.x) is not None:
        return c.reshape(c.x, c.shape)
    return c.op("Reshape", c.x, ints([-1 if size is None else size for size in c.dims]))


@lifts("transpose", "permute_dims")
def _transpose(c: HostCall) -> ir.Value:
    count = len(c.dims)
    require(count, "a scalar has no axes")
    axes = c.attr("axes") or range(count - 1, -1, -1)
    return c.op("Transpose", c.x, perm=[axis % count for axis in axes])


@lifts("layout_transform")
def _layout_transform(c: HostCall) -> ir.Value:
    """A transpose, with a reshape on each side where a layout such as NCHW8c splits an axis."""
    if c.attr("permutation"):
        return c.op("Transpose", c.x, perm=c.attr("permutation"))
    source, wanted = c.attr("src_layout"), c.attr("dst_layout")
    require(source and wanted, "the index map is no permutation")
    before = [axis for axis in source if axis.isalpha()]
    after = [axis for axis in wanted if axis.isalpha()]
    if source.isupper() and wanted.isupper():
        return c.op("Transpose", c.x, perm=[before.index(axis) for axis in after])
    have = dict(zip(before, sizes(c.x)))
    want = dict(zip(after, c.shape))
    require(np.prod(sizes(c.x)) == np.prod(c.shape), "the layout pads")
    require(all(have[a] == want[a] for a in have if a.islower() and a in want), "factors differ")

    # Both sides are seen with every split that either has, and there an axis has its lesser size.
    fine_sizes = have | want | {axis: min(have[axis], want[axis]) for axis in have if axis in want}
    old, new = _split_like(before, after), _split_like(after, before)
    value = c.x if old == before else c.op("Reshape", c.x, ints([fine_sizes[a] for a in old]))
    value = c.op("Transpose", value, perm=[old.index(axis) for axis in new])
    return value if new == after else c.op("Reshape", value, ints(c.shape))


def _split_like(axes: list[str], other: list[str]) -> list[str]:
    """`axes`, with each one that only `other` splits followed by its inner part: C, then c."""
    split = []
    for axis in axes:
        split.append(axis)
        if axis.lower() in other and axis.lower() not in axes:
            split.append(axis.lower())
    return split


@lifts("nn.depth_to_space", "nn.pixel_shuffle")
def _depth_to_space(c: HostCall) -> ir.Value:
    require(len(c.dims) == 4 and c.attr("layout", default="NCHW") == "NCHW", "it is not NCHW")
    size, mode = c.attr("block_size", "upscale_factor"), c.attr("mode", default="CRD")
    return c.op("DepthToSpace", c.x, blocksize=size, mode=mode)


@lifts("nn.space_to_depth")
def _space_to_depth(c: HostCall) -> ir.Value:
    require(c.attr("layout") == "NCHW", "it is not NCHW")
    return c.op("SpaceToDepth", c.x, blocksize=c.attr("block_size"))


@lifts("broadcast_to", "broadcast_to_like")
def _broadcast(c: HostCall) -> ir.Value:
    return c.op("Expand", c.x, ints(c.shape))


@lifts("zeros", "ones", "zeros_like", "ones_like")
def _filled(c: HostCall) -> ir.Value:
    return c.op("Expand", c.scalar(c.name.startswith("ones")), ints(c.shape))


@lifts("full", "full_like")
def _full(c: HostCall) -> ir.Value:
    fills = [arg for arg in c.args if isinstance(arg, ir.Value)]
    fill = constant(fills[-1]) if fills else None
    require(fill is not None and fill.ndim == 0, "the fill value is not constant")
    require(c.dtype != "bool" or fill in (0, 1), "hosts differ on which numbers are true")
    return c.op("Expand", np.asarray(fill).astype(c.dtype), ints(c.shape))


@lifts("arange")
def _arange(c: HostCall) -> ir.Value:
    (count,) = c.shape
    if not c.is_relay:
        bounds = [c.attr(name) for name in ("start", "end", "step")]
        require(None not in bounds, "a bound is symbolic")
        numbers = np.arange(*bounds, dtype=c.dtype)
        require(len(numbers) == count, "its type has another length")
        return c.constant(numbers)
    start, _, step = map(constant, c.tensors(3))
    if start is None or step is None:
        raise Declined("a bound is not constant")
    require(start.dtype == step.dtype, "mixed dtypes")
    return c.constant((start + step * np.arange(count, dtype=step.dtype)).astype(c.dtype))


@lifts("eye", "eye_like")
def _eye(c: HostCall) -> ir.Value:
    require(len(c.shape) == 2 and c.attr("k") is not None, "the diagonal is symbolic")
    require(c.name == "eye" or dtype_of(c.x) == c.dtype, "mixed dtypes")
    rows, columns = c.shape
    return c.constant(np.eye(rows, columns, c.attr("k"), c.dtype))


@lifts("shape_of")
def _shape_of(c: HostCall) -> ir.Value:
    return c.constant(np.array(sizes(c.x), c.dtype))


@lifts("shape_to_tensor")
def _shape_to_tensor(c: HostCall) -> ir.Value:
    require(c.attr("shape") is not None, "the shape is not static")
    return c.constant(np.array(c.attr("shape"), c.dtype))


@lifts("tile")
def _tile(c: HostCall) -> ir.Value:
    shape = (1,) * (len(c.dims) - rank(c.x)) + sizes(c.x)
    require(0 not in shape, "the tensor is empty")
    return c.op("Tile", c.reshape(c.x, shape), ints(c.shape) // ints(shape))


@lifts("repeat")
def _repeat(c: HostCall) -> ir.Value:
    require(c.attr("axis") is not None and 0 not in c.shape, "it flattens")
    shape = sizes(c.x)
    cut = c.attr("axis") % len(c.dims) + 1
    column = c.op("Reshape", c.x, ints([*shape[:cut], 1, *shape[cut:]]))
    copies = c.op("Expand", column, ints([*shape[:cut], c.attr("repeats"), *shape[cut:]]))
    return c.op("Reshape", copies, ints(c.shape))
