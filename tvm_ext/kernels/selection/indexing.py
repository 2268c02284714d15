"""Ops that read through a table of positions: Gather, Resize and padding."""

import itertools
import math
import operator
from dataclasses import replace
from functools import reduce

import numpy as np
import onnx_ir as ir

from ...errors import TvmExtError
from ...graph import attribute, constant, require
from ...graph.query import ints_of, optional_operand
from ..elementwise import Elementwise
from ..terms import Term
from .anchors import Group, Lower, anchor
from .formula import Formula
from .loops import lower_parts
from .lowering import Call, Lowering, label_of, new_view, shape_of, working_type
from .movement import pad_with_constant
from .view import View

# For one axis: the input positions that each output reads, and their weights, [outputs, taps].
Taps = tuple[np.ndarray, np.ndarray | None]


def _resample(node: ir.Node, tables: dict[int, Taps]) -> Lower:
    def lower(lowering: Lowering, group: Group) -> None:
        x = lowering.view(node.inputs[0])
        order = group.layout(lowering, x.order)
        axes = [axis for axis in order if axis in tables]
        # Interpolate one axis at a time, innermost first: only that pass needs scalar loads.
        while len(axes) > 1 and tables[axes[-1]][1] is not None:
            axis, formula, call = axes.pop(), Formula(lowering), Call()
            term = _blend(formula, x, {axis: tables[axis]})
            x = new_view(
                "float32", [*x.shape[:axis], len(tables[axis][0]), *x.shape[axis + 1 :]], order
            )
            piece = lowering.piece(call, term, formula.views, x)
            lowering.emit(Elementwise(lowering.cpu, (piece,)), call, [x.buffer])
        rest = {axis: tables[axis] for axis in axes}
        lower_parts(lowering, group, order, [({}, lambda f: _blend(f, x, rest))])

    return lower


def _blend(f: Formula, x: View, tables: dict[int, Taps]) -> Term:
    """Either the tables have one tap each, or there is one table."""
    terms = []
    for tap in range(max((positions.shape[1] for positions, _ in tables.values()), default=1)):
        rest, offset, gain = x, Term.of(0, "int32"), None
        for axis, (positions, weights) in tables.items():
            shape = [-1] + [1] * (len(x.shape) - 1 - axis)
            rest = rest.slice(axis, range(1))
            offset += f.array((positions[:, tap] * x.strides[axis]).astype(np.int32).reshape(shape))
            if weights is not None:
                gain = f.array(weights[:, tap].astype(np.float32).reshape(shape))
        terms.append(f.load(rest, offset) * (gain or 1))
    return reduce(operator.add, terms)


def _pick(f: Formula, rest: View, indices: Term, size: int, stride: int) -> Term:
    """Negative indices count from the end.

    A kernel cannot raise an error, so an index out of range reads safely and gives NaN, or 0.
    """
    position = (indices < 0).choose(indices + size, indices)
    safe = position.clip(0, size - 1)
    found = f.load(rest, safe.cast("int32") * stride)
    return safe.apply("equal", position, dtype="bool").choose(
        found, math.nan if found.dtype == "float32" else 0
    )


@anchor("Gather")
def _gather(node: ir.Node) -> Lower:
    shape, picked = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    axis = attribute(node, "axis", 0) % len(shape)
    inner, fixed = len(shape) - 1 - axis, constant(node.inputs[1])
    if fixed is not None and not -shape[axis] <= fixed.min() <= fixed.max() < shape[axis]:
        raise TvmExtError(
            f"The Gather that gives {label_of(node)!r} has an index outside its axis of "
            f"{shape[axis]}. Check the input shapes against those that the model was exported for."
        )

    def lower(lowering: Lowering, group: Group) -> None:
        x = lowering.view(node.inputs[0])
        single = fixed is not None and fixed.size == 1
        start = int(fixed.item()) % shape[axis] if fixed is not None and single else 0
        rest = x.slice(axis, range(start, start + 1))
        rest = rest.reshape([*shape[:axis], *[1] * len(picked), *shape[axis + 1 :]])
        if single and not group.nodes:
            lowering.views[group.result] = rest
            return

        def load(f: Formula) -> Term:
            if single:
                return f.load(rest)
            indices = f.term(node.inputs[1], [*picked, *[1] * inner])
            return _pick(f, rest, indices, shape[axis], x.strides[axis])

        spread = [
            range(axis, axis + len(picked)) if a == axis else [a + (a > axis) * (len(picked) - 1)]
            for a in x.order
        ]
        lower_parts(lowering, group, list(itertools.chain(*spread)), [({}, load)])

    return lower


@anchor("GatherElements")
def _gather_elements(node: ir.Node) -> Lower:
    shape, picked = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    axis = attribute(node, "axis", 0) % len(shape)

    def lower(lowering: Lowering, group: Group) -> None:
        x = lowering.view(node.inputs[0])
        rest = replace(x, shape=(*picked[:axis], 1, *picked[axis + 1 :]))

        def load(f: Formula) -> Term:
            return _pick(f, rest, f.term(node.inputs[1]), shape[axis], x.strides[axis])

        lower_parts(lowering, group, range(len(shape)), [({}, load)])

    return lower


@anchor("Pad")
def _pad(node: ir.Node) -> Lower:
    shape, pads, given = (
        shape_of(node.inputs[0]),
        ints_of(node, "pads", 1),
        optional_operand(node, 3),
    )
    axes = range(len(shape)) if given is None else ints_of(node, "axes", 3)
    require(pads is not None and axes is not None, "its pads are not constant")
    assert pads is not None and axes is not None
    margins = {axis % len(shape): (pads[i], pads[i + len(axes)]) for i, axis in enumerate(axes)}
    margins = {axis: pair for axis, pair in margins.items() if any(pair)}
    kept = {
        axis: np.arange(max(0, -a), shape[axis] - max(0, -b)) for axis, (a, b) in margins.items()
    }
    require(all(each.size for each in kept.values()), "it crops everything")
    mode = attribute(node, "mode", "constant")
    if mode == "constant":
        return pad_with_constant(node, margins)
    grown = {axis: np.pad(kept[axis], np.maximum(pair, 0), mode) for axis, pair in margins.items()}
    return _resample(node, {axis: (positions[:, None], None) for axis, positions in grown.items()})


@anchor("Resize")
def _resize(node: ir.Node) -> Lower:
    before, after = shape_of(node.inputs[0]), shape_of(node.outputs[0])
    settings = [optional_operand(node, index) for index in (2, 3)]
    require(all(v is None or constant(v) is not None for v in settings), "its size is not constant")
    require(not attribute(node, "antialias", 0), "it is antialiased")
    require(attribute(node, "keep_aspect_ratio_policy", "stretch") == "stretch", "it keeps a ratio")
    nearest = attribute(node, "mode", "nearest") == "nearest"
    require(nearest or working_type(node.inputs[0]) == "float32", "it interpolates integers")
    scales = [np.float32(new) / np.float32(old) for old, new in zip(before, after)]
    given = constant(settings[0])
    if given is not None and given.size:
        for axis, scale in zip(attribute(node, "axes", range(len(before))), given):
            scales[axis] = scale
    tables = {
        axis: _taps(node, _source_coordinates(node, before[axis], after[axis], scale), before[axis])
        for axis, scale in enumerate(scales)
        if scale != 1
    }
    return _resample(node, tables)


def _source_coordinates(node: ir.Node, old: int, new: int, scale: np.float32) -> np.ndarray:
    """In float32, as ONNX Runtime does it: a last bit can change which pixel is nearest."""
    mode = attribute(node, "coordinate_transformation_mode", "half_pixel")
    x, half = np.arange(new, dtype=np.float32), np.float32(0.5)
    centered = (x + half) / scale - half
    corners = x * np.float32(old - 1) / np.float32(max(new - 1, 1))
    coordinates = {
        "half_pixel": centered,
        "half_pixel_symmetric": centered + np.float32(old / 2 * (1 - new / (float(scale) * old))),
        "pytorch_half_pixel": centered * (new > 1),
        "tf_half_pixel_for_nn": (x + half) / scale,
        "align_corners": corners,
        "asymmetric": x / scale,
    }
    require(mode in coordinates, f"its coordinates are {mode}")
    return coordinates[mode]


def _taps(node: ir.Node, x: np.ndarray, size: int) -> Taps:
    mode = attribute(node, "mode", "nearest")
    if mode == "nearest":
        rounded = {
            "round_prefer_floor": np.ceil(x - 0.5),
            "round_prefer_ceil": np.floor(x + 0.5),
            "floor": np.floor(x),
            "ceil": np.ceil(x),
        }[attribute(node, "nearest_mode", "round_prefer_floor")]
        return rounded.astype(int).clip(0, size - 1)[:, None], None
    positions = np.floor(x).astype(int)[:, None] + ([0, 1] if mode == "linear" else [-1, 0, 1, 2])
    d = np.abs(positions - x[:, None])
    if mode == "linear":
        weights = 1 - d
    else:
        a = attribute(node, "cubic_coeff_a", -0.75)
        weights = np.where(
            d <= 1, ((a + 2) * d - a - 3) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
        )
    if attribute(node, "exclude_outside", 0):
        weights = weights * ((positions >= 0) & (positions < size))
        weights /= weights.sum(1, keepdims=True)
    return positions.clip(0, size - 1), weights
