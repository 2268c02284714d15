"""The nodes that a batched graph is made of: copies of ops, and moves of the batch between axes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np
import onnx_ir as ir
import sympy

from tvm_ext.graph import Declined, Editor, constant, require
from tvm_ext.graph.editor import make_node

from .lanes import NEEDS_SHAPES
from .sizes import Shape, Size, is_static, quotient, resized, symbols_in, write_shape


@dataclass(frozen=True)
class Batched:
    """All samples of one value. `tensor` holds them in the order [before, batch, after]."""

    tensor: ir.Value
    before: Size
    after: Size
    shape: Shape  # of one sample
    axis: int | None  # the axis of `shape` in which the model's author would see the batch


class Emitter:
    """Inserts nodes before `anchor`. Shapes are given, since inference loses symbolic ones."""

    def __init__(self, graph: ir.Graph, batch: Size) -> None:
        self.graph = graph
        self.batch = batch
        self.edit = Editor(graph)
        self.anchor: ir.Node | None = None
        self.shapes: dict[ir.Value, Shape] = {}
        # Where to measure each symbol: a tensor, its axis, and the rest of that axis's size.
        self._sources: dict[sympy.Symbol, tuple[ir.Value, int, Size]] = {}
        self._made: dict[Hashable, ir.Value] = {}

    def note(self, value: ir.Value, shape: Shape) -> None:
        self.shapes[value] = shape
        for axis, size in enumerate(shape):
            if len(new := self.unknown_in(size)) == 1:
                (name,) = new
                rest = quotient(size, name)
                if rest is not None and name not in symbols_in(rest):
                    self._sources[name] = value, axis, rest

    def unknown_in(self, size: Size) -> set[sympy.Symbol]:
        return symbols_in(size) - self._sources.keys()

    def constant(self, data: np.ndarray) -> ir.Value:
        value = self.edit.constant(data)
        self.graph.register_initializer(value)
        self.shapes[value] = data.shape
        return value

    def insert(self, node: ir.Node) -> None:
        if self.anchor is None:
            self.graph.append(node)
            return
        if self.anchor.meta.get("span") is not None:
            node.meta["span"] = self.anchor.meta["span"]
        self.graph.insert_before(self.anchor, node)

    def describe(self, value: ir.Value, dtype: ir.DataType | None, shape: Shape) -> None:
        value.type = None if dtype is None else ir.TensorType(dtype)
        value.shape = write_shape(shape)
        self.note(value, shape)

    def op(
        self, op_type: str, inputs: Sequence[ir.Value], shape: Shape, **attrs: object
    ) -> ir.Value:
        key = (op_type, *inputs, repr(attrs))
        if key not in self._made:
            node = make_node(
                op_type, inputs, attrs, name=self.edit.fresh_name(f"rebatch_{op_type}")
            )
            output = self._made[key] = node.outputs[0]
            output.name = self.edit.fresh_name(f"{node.name}_out")
            dtype = ir.DataType.INT64 if op_type == "Shape" else inputs[0].dtype
            self.describe(output, dtype, shape)
            self.insert(node)
        return self._made[key]

    def vector(self, sizes: Sequence[Size]) -> ir.Value:
        """The sizes as an int64 tensor."""
        key = ("vector", *sizes)
        if key not in self._made:
            if is_static(sizes):
                self._made[key] = self.constant(np.array(sizes, np.int64))
            elif len(sizes) == 1:
                self._made[key] = self._measure(sizes[0])
            else:
                parts = [self.vector([size]) for size in sizes]
                self._made[key] = self.op("Concat", parts, (len(sizes),), axis=0)
        return self._made[key]

    def _measure(self, size: sympy.Expr) -> ir.Value:
        if self.unknown_in(size):
            raise Declined(NEEDS_SHAPES)
        if size in self._sources:
            value, axis, rest = self._sources[size]
            shape = self.op("Shape", [value], (len(self.shapes[value]),))
            length = self.op("Gather", [shape, self.vector([axis])], (1,))
            return length if rest == 1 else self.op("Div", [length, self.vector([rest])], (1,))
        powers = size.as_powers_dict().items()
        factors = [int(b) if b.is_number else b for b, power in powers for _ in range(power)]
        parts = (self.vector([factor]) for factor in factors)
        return reduce(lambda a, b: self.op("Mul", [a, b], (1,)), parts)

    def reshape(self, value: ir.Value, shape: Shape) -> ir.Value:
        if self.shapes.get(value) == shape:
            return value
        if (data := constant(value)) is not None and is_static(shape):
            return self.constant(data.reshape(shape))
        if 0 in shape:
            require(self.edit.opset >= 14, "an empty tensor cannot be reshaped before opset 14")
            return self.op("Reshape", [value, self.vector(shape)], shape, allowzero=1)
        dynamic = [axis for axis, size in enumerate(shape) if not isinstance(size, int)]
        target = resized(shape, dynamic[-1], -1) if dynamic else shape
        return self.op("Reshape", [value, self.vector(target)], shape)

    def placed(self, item: Batched, view: Shape, axis: int, outer: Size) -> ir.Value:
        """The samples, each of shape `view`, with the batch merged into `axis` after `outer`."""
        before, after = split_at(view, axis, outer)
        tensor = item.tensor
        batch = self.batch
        if before != item.before and batch != 1 and 0 not in view:
            if (middle := quotient(before, item.before)) is not None:
                tensor = self._swap(tensor, item.before, batch, middle, after)
            elif (middle := quotient(item.before, before)) is not None:
                tensor = self._swap(tensor, before, middle, batch, item.after)
            else:
                tensor = self._swap(tensor, 1, item.before, batch, item.after)
                tensor = self._swap(tensor, 1, batch, before, after)
        return self.reshape(tensor, resized(view, axis, view[axis] * batch))

    def _swap(self, value: ir.Value, head: Size, a: Size, b: Size, tail: Size) -> ir.Value:
        """[head, a, b, tail]  →  [head, b, a, tail]"""
        if a == 1 or b == 1:
            return value
        first = () if head == 1 else (head,)
        last = () if tail == 1 else (tail,)
        perm = list(range(len(first) + 2 + len(last)))
        perm[len(first) : len(first) + 2] = len(first) + 1, len(first)
        grouped = self.reshape(value, (*first, a, b, *last))
        return self.op("Transpose", [grouped], (*first, b, a, *last), perm=perm)

    def repeated(self, value: ir.Value, view: Shape, axis: int, outer: Size) -> ir.Value:
        """One copy of an unbatched value for each sample, laid out as by `placed`."""
        result = resized(view, axis, view[axis] * self.batch)
        if outer != 1:
            before, after = split_at(view, axis, outer)
            view = (before, after)
            axis = 1
        repeats = resized((1,) * len(view), axis, self.batch)
        if (data := constant(value)) is not None and is_static(result):
            return self.constant(np.tile(data.reshape(view), repeats).reshape(result))
        tiled = resized(view, axis, view[axis] * self.batch)
        copies = self.op("Tile", [self.reshape(value, view), self.vector(repeats)], tiled)
        return self.reshape(copies, result)


def split_at(view: Shape, axis: int, outer: Size) -> tuple[Size, Size]:
    """How many of a sample's elements lie outside and inside a batch at this place."""
    axis %= len(view)
    inner = quotient(view[axis], outer)
    assert inner is not None
    return prod(view[:axis]) * outer, inner * prod(view[axis + 1 :])
