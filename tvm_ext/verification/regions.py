"""Checks each rewritten region of a model on the original's intermediate values.

A rewrite hands a tensor's name on to what replaces it. So a region is whatever computes one name
that both models have from others that both have, and no rounding carries over between regions.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError
from ..graph import is_pure
from ..graph.query import reads
from .closeness import Sample, difference, has_overflowed, leeway, where_defined
from .error import Allowance
from .excerpts import Excerpt, nodes_between
from .inputs import Data, Feeds, NamedData
from .reference import Unverifiable
from .sensitivity import rounding_noise


@dataclass(frozen=True)
class RegionVerdict:
    """Whether one or more rewritten regions are right."""

    error: float = 0  # the largest, as a share of a region's largest value
    problem: str | None = None
    # Nothing is wrong, but a region is right only if its smallest values do not matter further on.
    doubtful: bool = False
    # No region was there to check, or one could not be because 16 bits overflow in it.
    incomplete: bool = False


@dataclass(frozen=True)
class _Region:
    """The nodes that compute the same names, before and after the rewrites."""

    old: Excerpt
    new: Excerpt

    @property
    def names(self) -> list[str]:
        """The original's values that are needed to check it."""
        return [*self.old.input_names, *self.new.input_names, *self.old.result_names]


def check_regions(old: ir.Model, new: ir.Model, sample: Sample, tolerance: float) -> RegionVerdict:
    """The verdict on the first region that is wrong, or else on all of them."""
    found = []
    for region, values in _walk(old, _regions(old, new), sample.feeds):
        for each in _check(region, values, tolerance, sample.drift):
            if each.problem:
                return each
            found.append(each)
    return RegionVerdict(
        max((each.error for each in found), default=0),
        doubtful=any(each.doubtful for each in found),
        incomplete=not found or any(each.incomplete for each in found),
    )


def _check(
    region: _Region, values: NamedData, tolerance: float, drift: float
) -> Iterator[RegionVerdict]:
    """The verdict on each of the region's results. Any may be off by a share of `drift` too."""
    names = region.old.result_names
    wanted = [values[name] for name in names]
    try:
        results = region.new.run(values)
    except TvmExtError as failure:
        yield RegionVerdict(problem=f"What computes {names[0]!r} fails. {failure}")
        return
    given = (*region.old.feeds(values).values(), *region.new.feeds(values).values())
    if any(map(has_overflowed, (*given, *wanted, *results))):
        yield RegionVerdict(incomplete=True)
        return
    for index, (name, want) in enumerate(zip(names, wanted)):
        got = where_defined(results[index], want)
        allowed = leeway(want, drift)
        error, problem = difference(got, want, tolerance, allowed, unit=0)
        if problem is None:
            yield RegionVerdict(error)
            continue
        problem = difference(got, want, tolerance, allowed, unit=np.inf).problem
        if problem is not None:
            allowed = allowed + np.ravel(_noise_of(region.old, values, wanted)[index])
            error, problem = difference(got, want, tolerance, allowed, unit=np.inf)
        if problem is None:
            yield RegionVerdict(error, doubtful=True)
        elif all(map(is_pure, region.new.nodes)):
            problem = f"Given the original's values before it, {name!r} {problem}."
            yield RegionVerdict(error, problem)
        else:
            raise Unverifiable(f"{name!r} was rewritten, and has other values on every run")


def _noise_of(excerpt: Excerpt, values: NamedData, outputs: Sequence[Data]) -> list[Allowance]:
    feeds = excerpt.feeds(values)
    with excerpt.opened(feeds) as run:
        return rounding_noise(run, feeds, outputs)


def _regions(old: ir.Model, new: ir.Model) -> list[_Region]:
    before = {str(value.name): value for node in old.graph for value in node.outputs if value.name}
    shared = {str(value.name) for value in new.graph.inputs}
    shared |= {
        str(value.name)
        for node in new.graph
        for value in node.outputs
        if value.name in before and not _is_named_by_chance(value, before[value.name])
    }
    place = {node: index for model in (old, new) for index, node in enumerate(model.graph)}

    def excerpt(model: ir.Model, results: list[ir.Value]) -> Excerpt:
        nodes = sorted(nodes_between(results, shared), key=place.__getitem__)
        return Excerpt(model, nodes, results)

    regions = []
    for node in new.graph:
        results = [value for value in node.outputs if value.name in shared]
        originals = [before[str(value.name)] for value in results]
        if not all(_is_unchanged(*pair, shared) for pair in zip(results, originals)):
            regions.append(_Region(excerpt(old, originals), excerpt(new, results)))
    return regions


def _producer(value: ir.Value) -> ir.Node:
    node = value.producer()
    assert node is not None
    return node


def _is_named_by_chance(value: ir.Value, original: ir.Value) -> bool:
    """Whether two values share only a made-up name.

    In a file that was optimized before, a new value may get the name of one that is gone.
    """
    node = _producer(value)
    made_up = re.fullmatch(rf"{re.escape(node.op_type)}(_\d+)?_out(_\d+)?", str(value.name))
    return bool(made_up) and not value.is_graph_output() and not _is_like(node, _producer(original))


def _is_like(node: ir.Node, original: ir.Node) -> bool:
    def signature(each: ir.Node) -> object:
        attributes = {name: ir.serde.serialize_attribute(a) for name, a in each.attributes.items()}
        names = [value and value.name for value in (*each.inputs, *each.outputs)]
        return each.op_identifier(), attributes, names

    return signature(node) == signature(original)


def _is_unchanged(value: ir.Value, original: ir.Value, shared: set[str]) -> bool:
    node, was = _producer(value), _producer(original)
    return _is_like(node, was) and all(
        a.name in shared or _is_same_constant(a, b) for a, b in zip(reads(node), reads(was))
    )


def _is_same_constant(first: ir.Value, second: ir.Value) -> bool:
    a, b = first.const_value, second.const_value
    if a is None or b is None or (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    return np.array_equal(a.numpy(), b.numpy())


def _walk(
    old: ir.Model, regions: list[_Region], feeds: Feeds
) -> Iterator[tuple[_Region, NamedData]]:
    """Run the original a stretch at a time. Yields each region with the values alive at its end."""
    nodes = list(old.graph)
    born = {str(value.name): index for index, node in enumerate(nodes) for value in node.outputs}
    last_read = {
        str(value.name): index for index, node in enumerate(nodes) for value in reads(node)
    }
    ends = []
    compared: set[str] = set()
    for region in regions:
        computed = [name for name in region.names if name in born]
        compared.update(computed)
        end = max(born[name] for name in computed)
        ends.append(end)
        for name in (*computed, *region.new.feeds(feeds)):
            last_read[name] = max(last_read.get(name, end), end)

    values: dict[str, Data] = dict(feeds)
    start = 0
    for end, region in sorted(zip(ends, regions), key=lambda pair: pair[0]):
        if end >= start:
            stretch = nodes[start : end + 1]
            results = [
                value
                for node in stretch
                for value in node.outputs
                if value.name and (value.name in compared or last_read.get(value.name, 0) > end)
            ]
            values = {k: data for k, data in values.items() if last_read.get(k, -1) >= start}
            try:
                outputs = Excerpt(old, stretch, results).run(values)
            except TvmExtError as error:
                raise Unverifiable(f"it cannot be run in parts. {error}".rstrip(".")) from error
            values.update(zip((str(value.name) for value in results), outputs))
            start = end + 1
        yield region, values
