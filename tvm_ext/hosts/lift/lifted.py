"""A host's function as a shared graph, which remembers where each node came from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph.query import OPAQUE_DOMAIN, constant, is_constant, producer, sole_consumer
from ...graph.rules import Declined
from ...graph.shapes import infer_outputs
from . import layers as lift_layers  # noqa: F401  (they fill the table)
from .call import LIFTS, HostCall

OPSET = 20

# A value, or a tuple of nests. What is no data at all, such as an axis, is the empty tuple.
Nest = Any

_DTYPES = {
    name: ir.DataType.from_numpy(np.dtype(name))
    for name in (
        *("bool", "float16", "float32", "float64"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}


class Tensor(NamedTuple):
    """A host's type. An unknown dtype stands for anything that rules must not look into."""

    dtype: str = ""
    dims: tuple[int | None, ...] | None = None


def leaves(nest: Nest) -> Iterator[ir.Value]:
    if isinstance(nest, tuple):
        for part in nest:
            yield from leaves(part)
    else:
        yield nest


def dims_of(value: ir.Value) -> tuple[Any, ...] | None:
    return None if value.shape is None else value.shape.dims


def view(tensor: Any, dtype: str) -> np.ndarray:
    """A host tensor's data, without a copy. Older DLPack has no place for bool."""
    data = tensor.numpy() if dtype == "bool" else np.from_dlpack(tensor)
    data.flags.writeable = False
    return data


class Step(NamedTuple):
    """One expression of the host, with the values that it read and made when it was lifted."""

    native: Any
    operands: tuple[Nest, ...]
    results: Nest


@dataclass(slots=True)
class Origin:
    """Host expressions, and the nodes that stand for them, each with its inputs at that time."""

    steps: list[Step]
    nodes: list[tuple[ir.Node, Sequence[ir.Value | None]]]
    dims: list[Any]


class Lifted:
    """A graph under construction from a host's expressions, given in order of evaluation."""

    def __init__(self, name: str, graph: ir.Graph | None = None) -> None:
        """With `graph`, it stands for an ONNX file, none of whose nodes the host has seen."""
        if graph is None:
            graph = ir.Graph([], [], nodes=[], opset_imports={"": OPSET}, name=name)
            graph.meta["separate_bias"] = True
        self.graph = graph
        self.natives: dict[ir.Value, Any] = {}
        self.origins: dict[ir.Node, Origin] = {}  # by the last node of each
        self.parameters: dict[ir.Value, Any] = {}  # with the dims that each had
        self.result: Nest = ()
        self._names: set[str] = set()
        self._drafts: list[ir.Node] = []

    def parameter(self, name: str, kind: Any, native: Any, item: Callable[..., Any]) -> Nest:
        if not isinstance(kind, Tensor):
            parts = enumerate(kind)
            return tuple(self.parameter(f"{name}.{i}", k, item(native, i), item) for i, k in parts)
        value = ir.Value(name=self._name(name))
        _set_type(value, kind)
        self.graph.inputs.append(value)
        self.natives[value] = native
        self.parameters[value] = dims_of(value)
        return value

    def tensor(self, data: Any, native: Any) -> Nest:
        """A host's constant. One of a dtype that NumPy lacks stays out of the graph."""
        if (dtype := str(data.dtype)) not in _DTYPES:
            return self.opaque("constant", native, (), Tensor())
        value = self.constant(view(data, dtype))
        self.natives[value] = native
        return value

    def constant(self, data: np.ndarray) -> ir.Value:
        tensor = ir.Tensor(data, name=self._name("const"))
        kind = ir.TensorType(tensor.dtype)
        return ir.Value(name=tensor.name, shape=tensor.shape, type=kind, const_value=tensor)

    def node(self, op_type: str, inputs: Sequence[Any], outputs: int, **attributes: Any) -> ir.Node:
        values = [self.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
        given = ir.convenience.convert_attributes(attributes) if attributes else ()
        node = ir.Node("", op_type, values, given, num_outputs=outputs, name=self._name(op_type))
        for index, output in enumerate(node.outputs):
            output.name = self._name(f"{node.name}_{index}")
        self._drafts.append(node)
        return node

    def call(
        self,
        name: str,
        native: Any,
        operands: tuple[Nest, ...],
        read: Callable[[str], Any],
        kind: Any,
        span: Any,
        args: tuple[Nest, ...] | None = None,
    ) -> Nest:
        """Lift a call. `read` gives attributes; `args` are the operands that the op sees."""
        lift = LIFTS.get(name)
        first = kind if isinstance(kind, Tensor) else kind[0]
        known = all(x.type is not None and x.shape is not None for x in leaves(operands))
        typed = isinstance(first, Tensor) and first.dtype in _DTYPES and first.dims is not None
        if lift and known and typed:
            try:
                results = lift(HostCall(self, name, args or operands, read, kind, *first))
            except Declined:
                self._discard_drafts()
            else:
                return self._commit(Step(native, operands, results), kind, span)
        return self.opaque(name, native, operands, kind, span)

    def opaque(
        self, name: str, native: Any, operands: tuple[Nest, ...], kind: Any, span: Any = None
    ) -> Nest:
        node = self.node(name, list(leaves(operands)), _count(kind))
        node.domain = OPAQUE_DOMAIN
        self.graph.opset_imports[OPAQUE_DOMAIN] = 1
        return self._commit(Step(native, operands, _nest(kind, iter(node.outputs))), kind, span)

    def finish(self, result: Nest) -> None:
        """Name the results. As in an ONNX file, each comes from a node of its own."""
        self.result = result
        for value in leaves(result):
            self._register(value)
            if value.producer() is None or value.is_graph_output():
                copy = self.node("Identity", [value], 1)
                self.graph.append(self._drafts.pop())
                copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
                value = copy.outputs[0]
            self.graph.outputs.append(value)
        for node in [node for node in self.origins if node.op_type == "Add"]:
            self._join_bias(node)

    def _name(self, stem: str) -> str:
        name = stem
        while name in self._names:
            name = f"{name}_{len(self._names)}"
        self._names.add(name)
        return name

    def _register(self, value: ir.Value | None) -> None:
        if value is not None and value.const_value is not None and not value.is_initializer():
            self.graph.register_initializer(value)

    def _discard_drafts(self) -> None:
        for node in self._drafts:
            for index in range(len(node.inputs)):
                node.replace_input_with(index, None)
        self._drafts = []

    def _commit(self, step: Step, kind: Any, span: Any) -> Nest:
        nodes, self._drafts = self._drafts, []
        if not nodes:
            return step.results
        for node in nodes:
            for value in node.inputs:
                self._register(value)
            if span is not None:
                node.meta["span"] = span
            if node is not nodes[-1]:
                infer_outputs(node, OPSET)
            self.graph.append(node)
        for value, tensor in zip(nodes[-1].outputs, tensors_of(kind)):
            _set_type(value, tensor)
        self._remember([step], nodes)
        return step.results

    def _remember(self, steps: list[Step], nodes: list[ir.Node]) -> None:
        dims = [dims_of(value) for value in nodes[-1].outputs]
        self.origins[nodes[-1]] = Origin(steps, [(node, node.inputs) for node in nodes], dims)

    def _join_bias(self, add: ir.Node) -> None:
        """Hosts spell a layer with a bias as two calls, which rules must see as one node."""
        product, addend = add.inputs
        layer = producer(product, "Conv", "ConvTranspose", "Gemm")
        if layer not in self.origins or product is None or not is_constant(addend):
            return
        assert layer is not None
        first, second = self.origins[layer], self.origins[add]
        dims, bias = dims_of(product) or (), constant(addend)
        assert bias is not None
        per_channel = (1, dims[1], *[1] * (len(dims) - 2))
        if (
            len(layer.inputs) > 2
            or len(second.nodes) > 1
            or sole_consumer(product) is not add
            or (1,) * (len(dims) - bias.ndim) + bias.shape != per_channel
        ):
            return
        # The Add becomes the layer in place, so that every record of its output stays true.
        add.op_type = layer.op_type
        add.name = layer.name
        add.attributes.update(layer.attributes)
        add.meta.update(layer.meta)
        add.resize_inputs(3)
        for index, value in enumerate([*layer.inputs, self.constant(bias.reshape(-1))]):
            self._register(value)
            add.replace_input_with(index, value)
        self.graph.remove(layer, safe=True)
        del self.origins[layer]
        if addend is not None and not addend.uses():
            del self.graph.initializers[str(addend.name)]
        self._remember(first.steps + second.steps, [*(n for n, _ in first.nodes[:-1]), add])


def _set_type(value: ir.Value, kind: Tensor) -> None:
    if kind.dtype in _DTYPES:
        value.type = ir.TensorType(_DTYPES[kind.dtype])
        value.shape = None if kind.dims is None else ir.Shape(kind.dims)


def tensors_of(kind: Any) -> Iterator[Tensor]:
    if isinstance(kind, Tensor):
        yield kind
    else:
        for part in kind:
            yield from tensors_of(part)


def _count(kind: Any) -> int:
    return sum(1 for _ in tensors_of(kind))


def _nest(kind: Any, values: Iterator[ir.Value]) -> Nest:
    return next(values) if isinstance(kind, Tensor) else tuple(_nest(k, values) for k in kind)
