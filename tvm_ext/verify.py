"""Checks that a rewritten model computes what the original did, and finds the rewrite at fault."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from . import reference
from .errors import TvmExtError, suggest
from .graph import Event, GraphPass, is_pure
from .graph.query import subgraphs
from .graph.report import Stopped, stop_after
from .hosts.onnx_file import Source

# A share of each output's largest value, by the width of the narrowest float in the model.
_TOLERANCES = {16: 2e-2, 32: 1e-4, 64: 1e-4}
# Sizes to try for dynamic dimensions, until the model accepts one.
_DYNAMIC_SIZES = (32, 224, 1)
_SEEDS = (0, 1)


class Unverifiable(Exception):
    """There is no right answer to compare with. The message says why."""


@dataclass(frozen=True)
class Baseline:
    """What the original model computes for some inputs."""

    samples: list[reference.Feeds]
    outputs: list[list[Any]]
    names: list[str]
    tolerance: float

    def compare(self, model: ir.Model) -> tuple[float, str | None]:
        """The largest relative error, and a description of it if it is too large."""
        try:
            results = reference.run_each(model, self.samples)
        except TvmExtError as error:
            return np.inf, str(error)
        error_size, name = max(
            (_error(got, want), name)
            for actual, expected in zip(results, self.outputs)
            for name, got, want in zip(self.names, actual, expected)
        )
        if error_size <= self.tolerance:
            return error_size, None
        if np.isinf(error_size):
            return error_size, f"Output {name!r} differs in shape, type, an integer or a NaN."
        return error_size, (
            f"Output {name!r} differs by {error_size:.2g} of its largest value, "
            f"and the tolerance is {self.tolerance:g}."
        )


def baseline(
    source: Source, model: ir.Model, inputs: reference.Feeds | None, tolerance: float | None
) -> Baseline:
    """Run `source`, of which `model` is the loaded and still unchanged form."""
    graph = model.graph
    if inputs is not None:
        _check_inputs(graph, inputs)
    for node in graph.all_nodes():
        if node.domain == "" and not subgraphs(node) and not is_pure(node):
            raise Unverifiable(f"its {node.op_type} gives other values on every run")
    samples, outputs = _run_original(source, model, inputs)
    arrays = [each for results in outputs for each in results if isinstance(each, np.ndarray)]
    if arrays and not any(each.dtype.kind != "f" or np.isfinite(each).any() for each in arrays):
        raise Unverifiable("the original gives no finite value for these inputs; try --inputs")
    if tolerance is None:
        types = {value.dtype for node in graph for value in node.outputs if value.dtype}
        widths = [each.bitwidth for each in types if each.is_floating_point()]
        tolerance = _TOLERANCES[max(min(widths, default=32), 16)]
    return Baseline(samples, outputs, [str(value.name) for value in graph.outputs], tolerance)


def _run_original(
    source: Source, model: ir.Model, inputs: reference.Feeds | None
) -> tuple[list[reference.Feeds], list[list[Any]]]:
    dynamic = any(v.shape is not None and not v.shape.is_static() for v in model.graph.inputs)
    reasons = []
    for size in _DYNAMIC_SIZES if dynamic and inputs is None else (1,):
        try:
            seeded = (reference.seeded_inputs(model, seed, size) for seed in _SEEDS)
            samples: list[reference.Feeds] = list(seeded) if inputs is None else [inputs]
            return samples, reference.run_each(source, samples)
        except TvmExtError as error:
            reasons.append(str(error).rstrip("."))
    raise Unverifiable(reasons[0])


def _check_inputs(graph: ir.Graph, inputs: reference.Feeds) -> None:
    values = {str(value.name): value for value in graph.inputs}
    for name, data in inputs.items():
        if name not in values:
            raise TvmExtError(f"The model has no input {name!r}. {suggest(name, values)}")
        value = values[name]
        if not isinstance(value.type, ir.TensorType) or value.type.dtype == ir.DataType.STRING:
            continue
        dtype, shape = value.type.dtype.numpy(), np.shape(data)
        dims = shape if value.shape is None else value.shape.dims
        fits = all(not isinstance(dim, int) or dim == size for dim, size in zip(dims, shape))
        if np.asarray(data).dtype != dtype or len(dims) != len(shape) or not fits:
            raise TvmExtError(
                f"Input {name!r} must be {dtype} of shape {value.shape}, "
                f"not {np.asarray(data).dtype} of shape {list(shape)}."
            )
    for name, value in values.items():
        if name not in inputs and not value.is_initializer():
            raise TvmExtError(f"The inputs lack {name!r}. Give every input of the model.")


def _error(got: Any, want: Any) -> float:
    if isinstance(want, dict):
        return _error([*map(got.get, want)], [*want.values()])
    if isinstance(want, list):
        return max(map(_error, got, want), default=0) if len(got) == len(want) else np.inf
    got, want = np.asarray(got), np.asarray(want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return np.inf
    if want.dtype.kind != "f":
        return 0 if np.array_equal(got, want) else np.inf
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return np.inf
    got, want = got[finite].astype(np.float64), want[finite].astype(np.float64)
    error = np.abs(got - want).max(initial=0) / (np.abs(want).max(initial=0) or 1)
    return float(error) if np.isfinite(error) else np.inf


def blame(
    load: Callable[[], ir.Model], passes: Sequence[GraphPass], fired: list[Event], right: Baseline
) -> str:
    """Replay ever fewer of the rewrites on a fresh model, to find the first that breaks it."""

    def breaks(count: int) -> bool:
        model = load()
        with suppress(Stopped), stop_after(count):
            for each in passes if count else ():
                each.run(model.graph)
        return right.compare(model)[1] is not None

    count = bisect_left(range(len(fired) + 1), True, key=breaks)
    if count == 0:
        return "It differs before any rewrite, so reading or writing it is at fault."
    if count > len(fired):
        return "The pass at fault records no rewrites."
    event = fired[count - 1]
    return (
        f"The rewrite at fault is {event.pass_name}.{event.rule} at node {event.node!r}; "
        f"leave it out with --disable {event.pass_name}."
    )
