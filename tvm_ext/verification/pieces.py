"""Runs some of a model's nodes alone, on given values."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from ..errors import TvmExtError
from ..graph.query import reads
from . import reference

# Larger weights are fed as inputs, which copies nothing.
_LARGEST_EMBEDDED_BYTES = 1024


def nodes_between(results: Sequence[ir.Value], known: Collection[str]) -> set[ir.Node]:
    """The nodes that compute `results` from constants and the values with the `known` names."""
    nodes: set[ir.Node] = set()
    pending = list(results)
    while pending:
        node = pending.pop().producer()
        if node is not None and node not in nodes:
            nodes.add(node)
            pending += [value for value in reads(node) if value.name not in known]
    return nodes


class Piece:
    """Nodes of a model, in order, and the values of theirs that are wanted."""

    def __init__(self, model: ir.Model, nodes: Sequence[ir.Node], results: Sequence[ir.Value]):
        self.model, self.nodes, self.results = model, nodes, results
        inside = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in reads(node))
        self._outside = [value for value in read if value.producer() not in inside]

    def feeds(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """What the piece reads of `values`. An initializer yields only if it is an input too."""
        names = (str(v.name) for v in self._outside if v.is_graph_input() or v.producer())
        return {name: values[name] for name in names if name in values}

    @contextmanager
    def opened(self, feeds: Mapping[str, Any]) -> Iterator[reference.Run]:
        """A function from values like `feeds` to the results."""
        graph = onnx.GraphProto(name="piece", node=map(ir.serde.serialize_node, self.nodes))
        graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in self.results)
        weights = {}
        for value in self._outside:
            name, tensor = str(value.name), value.const_value
            if name in feeds:
                graph.input.append(_declare(value, feeds[name]))
            elif tensor is None:
                raise TvmExtError(f"Nothing computes {name!r}.")
            elif tensor.nbytes > _LARGEST_EMBEDDED_BYTES and _is_native(tensor.dtype.numpy()):
                weights[name] = tensor.numpy()
                graph.input.append(_declare(value, weights[name]))
            else:
                graph.initializer.append(ir.serde.serialize_tensor(tensor))
                graph.initializer[-1].name = name
        proto = helper.make_model(
            graph,
            ir_version=self.model.ir_version,
            opset_imports=[helper.make_opsetid(*each) for each in self.model.opset_imports.items()],
            functions=[ir.serde.serialize_function(f) for f in self.model.functions.values()],
        )
        with reference.opened(proto) as run:
            yield lambda given: run({**weights, **given})

    def run(self, values: Mapping[str, Any]) -> list[Any]:
        feeds = self.feeds(values)
        with self.opened(feeds) as run:
            return run(feeds)


def _is_native(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _declare(value: ir.Value, data: Any) -> onnx.ValueInfoProto:
    if isinstance(data, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(data.dtype)
        return helper.make_tensor_value_info(str(value.name), element, data.shape)
    if value.type is None:
        raise TvmExtError(f"The type of {value.name!r} is unknown.")
    return ir.serde.serialize_value(value)
