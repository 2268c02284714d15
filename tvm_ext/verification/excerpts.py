"""Runs some of a model's nodes alone, on given values."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from ..errors import TvmExtError
from ..graph.query import reads
from . import reference
from .inputs import Data, NamedData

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


class Excerpt:
    """Nodes of a model, in order, and the values of theirs that are wanted."""

    def __init__(self, model: ir.Model, nodes: Sequence[ir.Node], results: Sequence[ir.Value]):
        self.model = model
        self.nodes = nodes
        self.results = results
        inside = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in reads(node))
        self._outside = [value for value in read if value.producer() not in inside]

    @property
    def input_names(self) -> list[str]:
        """The values that it reads. An initializer counts only if it is an input too."""
        return [str(v.name) for v in self._outside if v.is_graph_input() or v.producer()]

    @property
    def result_names(self) -> list[str]:
        return [str(value.name) for value in self.results]

    def feeds(self, values: NamedData) -> NamedData:
        """What it reads of `values`."""
        return {name: values[name] for name in self.input_names if name in values}

    @contextmanager
    def opened(self, feeds: NamedData) -> Iterator[reference.Run]:
        """A function from values like `feeds` to the results."""
        graph = onnx.GraphProto(name="piece", node=map(ir.serde.serialize_node, self.nodes))
        graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in self.results)
        weights = {}
        for value in self._outside:
            name = str(value.name)
            tensor = value.const_value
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

    def run(self, values: NamedData) -> Sequence[Data]:
        feeds = self.feeds(values)
        with self.opened(feeds) as run:
            return run(feeds)


def _is_native(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _declare(value: ir.Value, data: Data) -> onnx.ValueInfoProto:
    if isinstance(data, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(data.dtype)
        return helper.make_tensor_value_info(str(value.name), element, data.shape)
    if value.type is None:
        raise TvmExtError(f"The type of {value.name!r} is unknown.")
    return ir.serde.serialize_value(value)
