"""What both of TVM's ONNX importers are given, and what must never reach them."""

import contextlib
import io
import re
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import onnx
import onnx_ir as ir

from ..errors import TvmExtError
from ..graph import opset_of
from ..graph.query import is_constant
from .lift.nests import Expr
from .write.writer import Writer

_POSITION = "tvm_ext_position"
_IR_VERSION = 10
_LONGEST_CAUSE = 300  # characters

_Message = TypeVar("_Message", onnx.ValueInfoProto, onnx.TensorProto)


def single_node_model(node: ir.Node) -> tuple[onnx.ModelProto, list[ir.Value]]:
    """A model of one node with no subgraph, and the values that are its inputs."""
    assert node.graph is not None
    given = [value for value in dict.fromkeys(node.inputs) if value is not None]
    names: dict[ir.Value | None, str] = {value: f"x{index}" for index, value in enumerate(given)}
    proto = ir.serde.serialize_node(node)
    proto.name = node.op_type
    proto.input[:] = [names.get(value, "") for value in node.inputs]
    proto.output[:] = [f"y{i}" if value.name else "" for i, value in enumerate(node.outputs)]

    def named(message: _Message, name: str) -> _Message:
        message.name = name
        return message

    inputs = [value for value in given if not is_constant(value)]
    graph = onnx.helper.make_graph(
        [proto],
        "node",
        [named(ir.serde.serialize_value(value), names[value]) for value in inputs],
        [named(ir.serde.serialize_value(v), n) for v, n in zip(node.outputs, proto.output) if n],
        [
            named(ir.serde.serialize_tensor(value.const_value), names[value])
            for value in given
            if is_constant(value) and value.const_value is not None
        ],
    )
    opsets = [onnx.helper.make_opsetid("", opset_of(node.graph))]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), inputs


def importer_with_kernels(
    base: type, graph: ir.Graph, new_writer: Callable[[Any], Writer]
) -> tuple[type, onnx.GraphProto]:
    """A subclass of either importer that leaves kernels, and the ops that we write, to a writer."""
    nodes = list(graph)
    for index, node in enumerate(nodes):
        node.attributes[_POSITION] = ir.AttrInt64(_POSITION, index)

    class Importer(base):
        @cached_property
        def writer(self) -> Writer:
            return new_writer(self)

        def _check_for_unsupported_ops(self, _: onnx.GraphProto) -> None:
            """The importer says so when it meets one."""

        def _convert_operator(
            self, op_type: str, args: list[Expr], attrs: dict[str, Any], opset: int
        ) -> Expr:
            node = nodes[attrs.pop(_POSITION)] if _POSITION in attrs else None
            with quietly(f"import {op_type} node {attrs['tvm_custom']['name']!r}"):
                if node is not None:
                    given = {x: arg for x, arg in zip(node.inputs, args) if x is not None}
                    if all(map(self.writer.is_tensor, given.values())):
                        self.writer.natives.update(given)
                        if results := self.writer.own(node):
                            return self.writer.for_importer(results)
                return super()._convert_operator(op_type, args, attrs, opset)

    return Importer, ir.serde.serialize_graph(graph)


@contextlib.contextmanager
def quietly(action: str, passing: type[Exception] = TvmExtError) -> Iterator[None]:
    """Run a part of TVM that prints and raises whatever it likes. `action` follows "cannot"."""
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    except (TvmExtError, MemoryError, passing):
        raise
    except Exception as error:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        telling = [line for line in lines if re.search(r"Error: |Check failed", line)] or lines
        cause = telling[-1][:_LONGEST_CAUSE] if telling else type(error).__name__
        raise TvmExtError(
            f"The installed TVM cannot {action}: {cause.rstrip('.')}. "
            "Export the model without that op, or with fixed shapes and constant parameters."
        ) from error
