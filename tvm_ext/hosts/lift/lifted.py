"""A host's function as a shared graph, which remembers where each node came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph.query import OPAQUE_DOMAIN, constant, operand, producer, sole_consumer
from ...graph.rules import Declined
from ...graph.shapes import infer_outputs
from ...system.installed import tvm
from .call import HostCall, ReadAttribute
from .drafts import Drafts
from .nests import (
    Expr,
    HostTensor,
    Kind,
    Nest,
    TensorKind,
    leaves,
    nested_like,
    tensor_kind,
    tensors_of,
)
from .ops import LIFTS

OPSET = 20

_DTYPES = {
    name: ir.DataType.from_numpy(np.dtype(name))
    for name in (
        *("bool", "float16", "float32", "float64"),
        *("int8", "int16", "int32", "int64"),
        *("uint8", "uint16", "uint32", "uint64"),
    )
}

GraphDims = tuple[int | ir.SymbolicDim, ...] | None


def dims_of(value: ir.Value) -> GraphDims:
    return None if value.shape is None else value.shape.dims


class HostExpr(NamedTuple):
    """One expression of the host, with what it reads and the kind of what it gives."""

    native: Expr
    operands: tuple[Nest, ...]
    kind: Kind
    span: tvm.ir.Span | None = None


class LiftedExpr(NamedTuple):
    """One expression of the host, with the values that it read and made when it was lifted."""

    native: Expr
    operands: tuple[Nest, ...]
    results: Nest


@dataclass(slots=True)
class Origin:
    """Host expressions, and the nodes that stand for them, each with its inputs at that time."""

    exprs: list[LiftedExpr]
    nodes: list[tuple[ir.Node, Sequence[ir.Value | None]]]
    results: dict[ir.Value, GraphDims]  # those that the nodes make, with the dims that each had


class Lifted:
    """A graph under construction from a host's expressions, given in order of evaluation."""

    def __init__(self, name: str, graph: ir.Graph | None = None) -> None:
        """Start an empty graph, or stand for an ONNX `graph`, whose nodes no host has seen."""
        if graph is None:
            graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name=name)
            graph.meta["separate_bias"] = True
        self.graph = graph
        self.natives: dict[ir.Value, Expr] = {}
        self.origins: dict[ir.Node, Origin] = {}  # by the last node of each
        self.parameters: dict[ir.Value, GraphDims] = {}  # with the dims that each had
        self.result: Nest = ()
        self._drafts = Drafts()

    def parameter(
        self, name: str, kind: Kind, native: Expr, item: Callable[[Expr, int], Expr]
    ) -> Nest:
        """Lift a parameter. A tuple gives an input for each tensor, which `item` takes from it."""
        if isinstance(kind, tuple):
            return tuple(
                self.parameter(f"{name}.{index}", part, item(native, index), item)
                for index, part in enumerate(kind)
            )
        value = ir.Value(name=self._drafts.name(name))
        _set_type(value, kind)
        self.graph.inputs.append(value)
        self.natives[value] = native
        self.parameters[value] = dims_of(value)
        return value

    def tensor(self, data: HostTensor, native: Expr) -> Nest:
        """Lift a constant, with no copy. One of a dtype that NumPy lacks stays out of the graph."""
        dtype = str(data.dtype)
        if dtype not in _DTYPES:
            return self.opaque("constant", HostExpr(native, (), TensorKind()))
        # Older DLPack has no place for bool.
        array = data.numpy() if dtype == "bool" else np.from_dlpack(data)
        array.flags.writeable = False
        value = self._drafts.constant(array)
        self.natives[value] = native
        return value

    def call(
        self, name: str, expr: HostExpr, read: ReadAttribute, args: tuple[Nest, ...] = ()
    ) -> Nest:
        """Lift a call of an operator. `args` are the operands that it sees, if they differ."""
        lift = LIFTS.get(name)
        first = tensor_kind(expr.kind[0] if isinstance(expr.kind, tuple) else expr.kind)
        is_known = all(x.type is not None and x.shape is not None for x in leaves(expr.operands))
        if lift is None or not is_known or first.dtype not in _DTYPES or first.dims is None:
            return self.opaque(name, expr)
        call = HostCall(
            name=name,
            args=args or expr.operands,
            read=read,
            kind=expr.kind,
            dtype=first.dtype,
            dims=first.dims,
            drafts=self._drafts,
        )
        try:
            results = lift(call)
        except Declined:
            self._drafts.discard()
            return self.opaque(name, expr)
        return self._commit(expr, results)

    def opaque(self, name: str, expr: HostExpr) -> Nest:
        """Lift an expression as a node whose edges rules see, and which they leave alone."""
        output_count = len(list(tensors_of(expr.kind)))
        node = self._drafts.node(name, list(leaves(expr.operands)), output_count)
        node.domain = OPAQUE_DOMAIN
        self.graph.opset_imports[OPAQUE_DOMAIN] = 1
        return self._commit(expr, nested_like(expr.kind, iter(node.outputs)))

    def finish(self, result: Nest) -> None:
        """Name the results. As in an ONNX file, each comes from a node of its own."""
        self.result = result
        for value in leaves(result):
            self._register(value)
            needs_copy = value.producer() is None or value.is_graph_output()
            self.graph.outputs.append(self._copy(value) if needs_copy else value)
        for node in [node for node in self.origins if node.op_type == "Add"]:
            self._join_bias(node)

    def _copy(self, value: ir.Value) -> ir.Value:
        copy = self._drafts.node("Identity", [value], 1).outputs[0]
        copy.type = value.type
        copy.shape = value.shape
        self.graph.extend(self._drafts.take())
        return copy

    def _register(self, value: ir.Value | None) -> None:
        if value is not None and value.const_value is not None and not value.is_initializer():
            self.graph.register_initializer(value)

    def _commit(self, expr: HostExpr, results: Nest) -> Nest:
        """Add the drafts to the graph, as what stands for `expr`."""
        nodes = self._drafts.take()
        if not nodes:
            return results
        kinds = dict(zip(leaves(results), tensors_of(expr.kind)))
        for node in nodes:
            for value in node.inputs:
                self._register(value)
            if expr.span is not None:
                node.meta["span"] = expr.span
            if not all(value in kinds for value in node.outputs):
                infer_outputs(node, OPSET)
            for value in kinds.keys() & node.outputs:
                _set_type(value, kinds[value])
            self.graph.append(node)
        self._remember([LiftedExpr(expr.native, expr.operands, results)], nodes)
        return results

    def _remember(self, exprs: list[LiftedExpr], nodes: list[ir.Node]) -> None:
        dims = {y: dims_of(y) for y in leaves(exprs[-1].results) if y.producer() in nodes}
        self.origins[nodes[-1]] = Origin(exprs, [(node, node.inputs) for node in nodes], dims)

    def _join_bias(self, add: ir.Node) -> None:
        """Merge an Add of a bias into its layer: hosts make two calls of it, and rules need one."""
        product, addend = operand(add, 0), operand(add, 1)
        layer = producer(product, "Conv", "ConvTranspose", "Gemm")
        if layer is None or layer not in self.origins:
            return
        bias = constant(addend)
        if bias is None or not _is_per_channel(bias, product):
            return
        of_layer, of_add = self.origins[layer], self.origins[add]
        if len(layer.inputs) > 2 or len(of_add.nodes) > 1 or sole_consumer(product) is not add:
            return
        # The Add becomes the layer in place, so that every record of its output stays true.
        add.op_type = layer.op_type
        add.name = layer.name
        add.attributes.update(layer.attributes)
        add.meta.update(layer.meta)
        add.resize_inputs(3)
        for index, value in enumerate([*layer.inputs, self._drafts.constant(bias.reshape(-1))]):
            self._register(value)
            add.replace_input_with(index, value)
        self.graph.remove(layer, safe=True)
        del self.origins[layer]
        if not addend.uses():
            del self.graph.initializers[str(addend.name)]
        before_layer = [node for node, _ in of_layer.nodes[:-1]]
        self._remember(of_layer.exprs + of_add.exprs, [*before_layer, add])


def _is_per_channel(bias: np.ndarray, product: ir.Value) -> bool:
    dims = dims_of(product) or ()
    broadcast = (1,) * (len(dims) - bias.ndim) + bias.shape
    return broadcast == (1, dims[1], *[1] * (len(dims) - 2))


def _set_type(value: ir.Value, kind: TensorKind) -> None:
    if kind.dtype in _DTYPES:
        value.type = ir.TensorType(_DTYPES[kind.dtype])
        value.shape = None if kind.dims is None else ir.Shape(kind.dims)
