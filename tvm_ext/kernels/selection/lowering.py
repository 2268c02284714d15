"""The state of one selection: where each tensor lives, and the kernel nodes made so far."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from ...graph import Editor, constant, dtype_of, is_op, static_shape
from ...graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP
from ...graph.query import is_constant
from ...report import Event, record
from ...targets import Cpu
from .. import cost
from ..access import Access
from ..base import Kernel, Tensor, Tunable, lanes_of
from ..elementwise import Elementwise, Piece
from ..terms import LOAD, Term
from .noise import Noise
from .view import View

NAME = "SelectKernels"


def shape_of(value: ir.Value | None) -> tuple[int, ...]:
    shape = static_shape(value)
    assert shape is not None
    return shape


def working_type(value: ir.Value | None) -> str:
    """Half floats are computed, and stored between kernels, in single precision."""
    name = str(dtype_of(value))
    return "float32" if name == "float16" else name


def flat_value(dtype: str, size: int) -> ir.Value:
    element = ir.DataType.from_numpy(np.dtype(dtype))
    return ir.Value(shape=ir.Shape([size]), type=ir.TensorType(element))


def flat_constant(data: np.ndarray) -> ir.Value:
    value = flat_value(data.dtype.name, data.size)
    value.const_value = ir.Tensor(np.ascontiguousarray(data).reshape(-1))
    return value


def lazy_constant(dtype: str, size: int, compute: Callable[[], np.ndarray]) -> ir.Value:
    """Packed only when it is read, so that no more than one layer is ever held twice."""
    value = flat_value(dtype, size)
    assert value.dtype is not None and value.shape is not None
    value.const_value = ir.LazyTensor(
        lambda: ir.Tensor(compute().reshape(-1)), value.dtype, value.shape.copy(frozen=True)
    )
    return value


def constant_view(data: np.ndarray) -> View:
    return View.dense(flat_constant(data), data.shape)


def new_view(dtype: str, shape: Sequence[int], order: Sequence[int] | None = None) -> View:
    return View.dense(flat_value(dtype, math.prod(shape)), shape, order)


class Call:
    """The buffers that one kernel reads. The first slots are kept for its packed constants."""

    def __init__(self, reserved: int = 0) -> None:
        self.reserved = reserved
        self.slots: dict[ir.Value, int] = {}

    def read(self, view: View) -> Access:
        slot = self.slots.setdefault(view.buffer, self.reserved + len(self.slots))
        return Access(slot, view.offset, _plain_strides(view))

    @staticmethod
    def write(view: View, slot: int = -1) -> Access:
        """Outputs come after the inputs, so they are counted from the end."""
        return Access(slot, view.offset, _plain_strides(view))


def _plain_strides(view: View) -> tuple[int, ...]:
    # A unit axis may have any stride. Where it is the last, 1 keeps it usable as a vector.
    strides = [stride if size > 1 else 0 for size, stride in zip(view.shape, view.strides)]
    return (*strides[:-1], 1) if view.shape[-1:] == (1,) else tuple(strides)


class Site(NamedTuple):
    """A layer's options, best first by the cost model. The tuner finds it in `node.meta`."""

    key: str
    options: Sequence[Tunable]


FUSED, SEPARATE = {"fused": True}, {"fused": False}  # the choices where layers could share a kernel


class Lowering:
    def __init__(
        self,
        graph: ir.Graph,
        cpu: Cpu,
        precision: str,
        tuned: Mapping[str, Mapping[str, Any]],
        nodes: Collection[ir.Node],
    ) -> None:
        """`nodes` are those that will be replaced."""
        # Results that the caller, or a node that stays, must find as the graph declares them.
        self.exposed = {
            value
            for node in nodes
            for value in node.outputs
            if value.is_graph_output() or any(each not in nodes for each in value.consumers())
        }
        self._dequantizing = {
            node
            for node in nodes
            if is_op(node, "DequantizeLinear")
            and all(value is None or is_constant(value) for value in node.inputs[1:])
        }
        # Dequantizing is repeated in each reader, so that tensors stay small in memory.
        self.inlined = {node for node in self._dequantizing if node.outputs[0] not in self.exposed}
        self.compute: Callable[[ir.Node], None]  # stores an inlined node's result after all
        self.lone_reductions: set[ir.Node] = set()  # those whose groups need no other full tensor
        self._readers = {
            value: self._find_readers(value) for node in nodes for value in node.outputs
        }
        self.graph, self.cpu, self.precision, self.tuned = graph, cpu, precision, tuned
        self.noise = Noise(graph)
        self.views: dict[ir.Value, View] = {}
        # Work that waits to be fused into a later kernel, by the value or node that it concerns.
        self.deferred: dict[ir.Value | ir.Node, Any] = {}
        # For each input of a Concat that is written in place: the Concat's shape, and its channels.
        self.slots: dict[ir.Value, tuple[tuple[int, ...], range]] = {}
        self.node: ir.Node  # new nodes go before this one, and take its name
        self.first: ir.Node  # of the group that `node` ends
        self._fusions: dict[ir.Node | None, list[str]] = defaultdict(list)
        self._edit = Editor(graph)
        self._flattened: dict[ir.Value, ir.Value] = {}
        weights = sum(v.const_value.nbytes for v in graph.initializers.values() if v.const_value)
        self.weight_rate, self.spare_bytes = cost.weight_rate(weights), cost.spare_bytes(weights)

    def fuses(self, kind: str, nodes: Sequence[ir.Node | None]) -> bool:
        """Whether to give these nodes one kernel: yes, unless a tuner found it slower.

        Either way their kernels get the key of the choice, in `meta["fusions"]`.
        """
        shapes = [
            static_shape(v) for node in nodes if node for v in (*node.inputs[:2], *node.outputs)
        ]
        key = f"{kind} of {shapes} {self.precision}"
        for node in nodes:
            self._fusions[node].append(key)
        return self.tuned.get(key) != SEPARATE

    def begin(self, first: ir.Node, last: ir.Node) -> None:
        """The next kernels are for the group of nodes from `first` to `last`."""
        self.first, self.node = first, last

    def _find_readers(self, value: ir.Value) -> list[ir.Node]:
        found: list[ir.Node] = []
        for node in value.consumers():
            if node not in self.inlined:
                found.append(node)
            # A layer reads the bytes even where the dequantized tensor is stored as well.
            if node in self._dequantizing:
                found += node.outputs[0].consumers()
        return list(dict.fromkeys(found))

    def readers(self, value: ir.Value) -> list[ir.Node]:
        """The nodes of the original graph that read a value, looking through dequantizing."""
        return self._readers[value]

    def order(self, value: ir.Value | None) -> list[int]:
        assert value is not None
        source = value.producer()
        return self.view(source.inputs[0] if source and source in self.inlined else value).order

    def float_view(self, value: ir.Value | None) -> View:
        view = self.view(value)
        return view if view.dtype == "float32" else self.copy(view, view.order, "float32")

    def view(self, value: ir.Value | None) -> View:
        assert value is not None
        if value not in self.views and (source := value.producer()) and source in self.inlined:
            self.compute(source)
        if value not in self.views:
            data = constant(value)
            if data is not None:
                self.views[value] = constant_view(data.astype(working_type(value), copy=False))
            else:
                self.views[value] = View.dense(value, shape_of(value))
        return self.views[value]

    def piece(
        self, call: Call, term: Term, views: Sequence[View], output: View, axes: Sequence[int] = ()
    ) -> Piece:
        """A loop over everything that the views and the output broadcast to."""
        shape = np.broadcast_shapes(output.shape, *(view.shape for view in views))
        reads = [call.read(view.broadcast(shape)) for view in views]
        write = call.write(output.broadcast(shape))
        return Piece.arrange(
            shape, axes, term, reads, write, lanes_of(self.cpu, not term.has_floats)
        )

    def copy(self, view: View, order: Sequence[int] | None, dtype: str | None = None) -> View:
        output, call = new_view(dtype or view.dtype, view.shape, order), Call()
        piece = self.piece(call, Term(LOAD, (), output.dtype, 0), [view], output)
        self.emit(Elementwise(self.cpu, (piece,)), call, [output.buffer])
        return output

    def reshape(self, view: View, shape: Sequence[int]) -> View:
        return view.try_reshape(shape) or self.copy(view, view.order_for_reshape(shape)).reshape(
            shape
        )

    def emit(
        self,
        kernel: Kernel,
        call: Call,
        outputs: Sequence[ir.Value],
        packed: Sequence[ir.Value] = (),
    ) -> ir.Node:
        inputs, label = [*packed, *map(self._flat, call.slots)], label_of(self.node)
        reads, writes = (
            tuple(Tensor(str(dtype_of(value)), math.prod(shape_of(value))) for value in side)
            for side in (inputs, outputs)
        )
        node = ir.Node(KERNEL_DOMAIN, KERNEL_OP, inputs, outputs=outputs)
        node.meta["kernel"] = replace(kernel, inputs=reads, outputs=writes)
        node.meta["fusions"] = {*self._fusions[self.first], *self._fusions[self.node]}
        self._add(node, label)
        record(Event(NAME, type(kernel).__name__, label, "kernel", kernel.description))
        return node

    def emit_best(
        self,
        key: str,
        options: Iterable[Tunable],
        call: Call,
        buffers: Callable[[Any], tuple[list[ir.Value], list[ir.Value]]],
    ) -> tuple[Any, list[ir.Value]]:
        """Emit the tuned option, or else the cheapest. Returns it with its outputs.

        `buffers` gives an option's packed constants and its outputs.
        """
        ranked = sorted(options, key=lambda option: option.cycles(self.weight_rate))
        tuned = (each for each in ranked if key in self.tuned and each.choice == self.tuned[key])
        kernel = next(tuned, ranked[0])
        packed, outputs = buffers(kernel)
        self.emit(kernel, call, outputs, packed).meta["site"] = Site(key, ranked)
        return kernel, outputs

    def expose(self, value: ir.Value) -> ir.Value:
        """The value as the graph declares it, for a caller or an op that has no kernel."""
        view, dtype = self.view(value), str(dtype_of(value))
        whole = view.size == math.prod(shape_of(view.buffer))
        if not (view.is_row_major and whole and view.dtype == dtype) or is_constant(view.buffer):
            view = self.copy(view, None, dtype)
        return self._reshape_node(view.buffer, view.shape)

    def _flat(self, buffer: ir.Value) -> ir.Value:
        shape = shape_of(buffer)
        if len(shape) != 1 and buffer not in self._flattened:
            self._flattened[buffer] = self._reshape_node(buffer, [math.prod(shape)])
        return self._flattened.get(buffer, buffer)

    def _reshape_node(self, value: ir.Value, shape: Sequence[int]) -> ir.Value:
        output = ir.Value(shape=ir.Shape(shape), type=value.type)
        sizes = flat_constant(np.array(shape, np.int64))
        self._add(ir.Node("", "Reshape", [value, sizes], outputs=[output]), "flat")
        return output

    def _add(self, node: ir.Node, stem: str) -> None:
        node.name = self._edit.fresh_name(stem)
        for output in node.outputs:
            output.name = self._edit.fresh_name("buffer")
        for value in node.inputs:
            if value is not None and value.const_value is not None and value.name is None:
                value.name = self._edit.fresh_name("packed")
                self.graph.register_initializer(value)
        if self.node.meta.get("span") is not None:
            node.meta["span"] = self.node.meta["span"]
        self.graph.insert_before(self.node, node)


def label_of(node: ir.Node) -> str:
    return str(node.outputs[0].name or node.name or node.op_type)
