"""Chooses among a job's kernels, and writes the chosen ones into the graph."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np
import onnx_ir as ir

from ....graph import Editor, drop_unread_initializers
from ....graph.kernel_call import KERNEL_DOMAIN, KERNEL_OP
from ....report import Event, record
from ... import cost
from ...base import Kernel, Tensor, Tunable
from ...records import Key
from ..layout.jobs import Export, JobOrigin
from ..settings import NAME, SelectionSettings
from ..values import declared_type, flat_constant, result_name, shape_of
from ..view import View
from .arguments import Arguments
from .noise import Noise

Option = TypeVar("Option", bound=Tunable, covariant=True)


@dataclass(frozen=True)
class Site(Generic[Option]):
    """A layer's options and the one that it got. The tuner finds this in `node.meta["site"]`."""

    key: Key
    options: Sequence[Option]  # best first, by the cost model
    chosen: Option


class KernelEmitter:
    """The graph while kernels are added to it, and the budgets that its layers share."""

    def __init__(
        self, graph: ir.Graph, fusions: Mapping[ir.Node, Sequence[Key]], settings: SelectionSettings
    ) -> None:
        self.settings, self.cpu = settings, settings.cpu
        self.noise = Noise(graph)
        weights = sum(v.const_value.nbytes for v in graph.initializers.values() if v.const_value)
        self.weight_rate = cost.weight_rate(self.cpu, weights)
        self.spare_bytes = cost.spare_bytes(weights)
        # Views of partial sums, each with the one that has as many strips as the kernel wrote.
        self.resized: dict[View, View] = {}
        self._graph, self._fusions, self._edit = graph, fusions, Editor(graph)
        self._flattened: dict[ir.Value, ir.Value] = {}
        self._exports: list[tuple[ir.Value, ir.Value]] = []

    def choose(self, key: Key, options: Iterable[Option]) -> Site[Option]:
        """Take the option that a tuner recorded, or else the cheapest."""
        ranked = sorted(options, key=lambda option: option.cycles(self.weight_rate))
        tuned = self.settings.records.find(key).choice
        recorded = (option for option in ranked if tuned and option.choice == tuned)
        return Site(key, ranked, next(recorded, ranked[0]))

    def add(
        self,
        kernel: Kernel | Site[Tunable],
        origin: JobOrigin,
        arguments: Arguments,
        *,
        outputs: Sequence[ir.Value],
        packed: Sequence[ir.Value] = (),
    ) -> None:
        """Add the node for a kernel, or for a site's chosen one."""
        inputs = [*packed, *(self._flat(buffer, origin) for buffer in arguments.slots)]
        node = ir.Node(KERNEL_DOMAIN, KERNEL_OP, inputs, outputs=outputs)
        if isinstance(kernel, Site):
            node.meta["site"], kernel = kernel, kernel.chosen
        node.meta["kernel"] = replace(kernel, inputs=_tensors(inputs), outputs=_tensors(outputs))
        node.meta["fusions"] = {
            key for each in (origin.first, origin.last) for key in self._fusions.get(each, ())
        }
        label = result_name(origin.last)
        self._insert(node, label, origin)
        record(Event(NAME, kernel.ALGORITHM, label, "kernel", kernel.description))

    def export(self, job: Export, origin: JobOrigin) -> None:
        self._exports.append((job.value, self._reshaped(job.view.buffer, job.view.shape, origin)))

    def replace(self, nodes: Sequence[ir.Node]) -> None:
        """Hand the exported values to their readers, and remove the nodes that kernels compute."""
        for old, new in self._exports:
            old.name, new.name = new.name, old.name
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        self._graph.remove(nodes, safe=True)
        drop_unread_initializers(self._graph)
        self._graph.opset_imports[KERNEL_DOMAIN] = 1

    def _flat(self, buffer: ir.Value, origin: JobOrigin) -> ir.Value:
        shape = shape_of(buffer)
        if len(shape) != 1 and buffer not in self._flattened:
            self._flattened[buffer] = self._reshaped(buffer, [math.prod(shape)], origin)
        return self._flattened.get(buffer, buffer)

    def _reshaped(self, value: ir.Value, shape: Sequence[int], origin: JobOrigin) -> ir.Value:
        output = ir.Value(shape=ir.Shape(shape), type=value.type)
        sizes = flat_constant(np.array(shape, np.int64))
        self._insert(ir.Node("", "Reshape", [value, sizes], outputs=[output]), "flat", origin)
        return output

    def _insert(self, node: ir.Node, stem: str, origin: JobOrigin) -> None:
        node.name = self._edit.fresh_name(stem)
        for output in node.outputs:
            output.name = self._edit.fresh_name("buffer")
        for value in node.inputs:
            if value is not None and value.const_value is not None and value.name is None:
                value.name = self._edit.fresh_name("packed")
                self._graph.register_initializer(value)
        if origin.last.meta.get("span") is not None:
            node.meta["span"] = origin.last.meta["span"]
        self._graph.insert_before(origin.place, node)


def _tensors(values: Sequence[ir.Value]) -> tuple[Tensor, ...]:
    return tuple(Tensor(declared_type(value), math.prod(shape_of(value))) for value in values)
