"""Checks each rewritten region of a model on the original's intermediate values.

A rewrite hands a tensor's name on to what replaces it. So a region is whatever computes one name
that both models have from others that both have, and no rounding carries over between regions.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from ..errors import TvmExtError
from ..graph import is_pure
from ..graph.query import reads
from .closeness import difference, has_overflowed, leeway, where_defined
from .pieces import Piece, nodes_between
from .reference import Feeds
from .sensitivity import rounding_noise


class Unverifiable(Exception):
    """There is no right answer to compare with. The message says why."""


@dataclass(frozen=True)
class Findings:
    error: float = 0  # the largest, as a share of a region's largest value
    problem: str | None = None
    # Nothing is wrong, but a region is right only if its smallest values do not matter further on.
    doubtful: bool = False
    # No region was there to check, or one could not be because 16 bits overflow in it.
    incomplete: bool = False


@dataclass(frozen=True)
class _Region:
    old: Piece
    new: Piece


def check_regions(
    old: ir.Model, new: ir.Model, feeds: Feeds, tolerance: float, drift: float
) -> Findings:
    """`drift` is a share by which any value may be off as well."""
    found = []
    for region, values in _walk(old, _regions(old, new), feeds):
        for each in _check(region, values, tolerance, drift):
            if each.problem:
                return each
            found.append(each)
    return Findings(
        max((each.error for each in found), default=0),
        doubtful=any(each.doubtful for each in found),
        incomplete=not found or any(each.incomplete for each in found),
    )


def _check(
    region: _Region, values: dict[str, Any], tolerance: float, drift: float
) -> Iterator[Findings]:
    """The findings for each of the region's results."""
    names = [str(value.name) for value in region.old.results]
    wanted = [values[name] for name in names]
    try:
        results = region.new.run(values)
    except TvmExtError as failure:
        yield Findings(problem=f"What computes {names[0]!r} fails. {failure}")
        return
    given = (*region.old.feeds(values).values(), *region.new.feeds(values).values())
    if any(map(has_overflowed, (*given, *wanted, *results))):
        yield Findings(incomplete=True)
        return
    for index, (name, want) in enumerate(zip(names, wanted)):
        got, allowed = where_defined(results[index], want), leeway(want, drift)
        error, problem = difference(got, want, tolerance, allowed, unit=0)
        if problem is None:
            yield Findings(error)
            continue
        problem = difference(got, want, tolerance, allowed, unit=np.inf).problem
        if problem is not None:
            allowed = allowed + np.ravel(_noise_of(region.old, values, wanted)[index])
            error, problem = difference(got, want, tolerance, allowed, unit=np.inf)
        if problem is None:
            yield Findings(error, doubtful=True)
        elif all(map(is_pure, region.new.nodes)):
            yield Findings(error, f"Given the original's values before it, {name!r} {problem}.")
        else:
            raise Unverifiable(f"{name!r} was rewritten, and has other values on every run")


def _noise_of(piece: Piece, values: dict[str, Any], outputs: list[Any]) -> list[Any]:
    feeds = piece.feeds(values)
    with piece.opened(feeds) as run:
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

    def piece(model: ir.Model, results: list[ir.Value]) -> Piece:
        return Piece(model, sorted(nodes_between(results, shared), key=place.__getitem__), results)

    regions = []
    for node in new.graph:
        results = [value for value in node.outputs if value.name in shared]
        originals = [before[str(value.name)] for value in results]
        if not all(_is_unchanged(*pair, shared) for pair in zip(results, originals)):
            regions.append(_Region(piece(old, originals), piece(new, results)))
    return regions


def _is_named_by_chance(value: ir.Value, original: ir.Value) -> bool:
    """In a file that was optimized before, a new value may get the name of one that is gone."""
    node: Any = value.producer()
    made_up = re.fullmatch(rf"{re.escape(node.op_type)}(_\d+)?_out(_\d+)?", str(value.name))
    return bool(made_up) and not value.is_graph_output() and not _is_like(node, original.producer())


def _is_like(node: ir.Node, original: Any) -> bool:
    def signature(each: ir.Node) -> tuple[Any, ...]:
        attributes = {name: ir.serde.serialize_attribute(a) for name, a in each.attributes.items()}
        names = [value and value.name for value in (*each.inputs, *each.outputs)]
        return each.op_identifier(), attributes, names

    return signature(node) == signature(original)


def _is_unchanged(value: ir.Value, original: ir.Value, shared: set[str]) -> bool:
    node: Any = value.producer()
    was: Any = original.producer()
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
) -> Iterator[tuple[_Region, dict[str, Any]]]:
    """Run the original a stretch at a time. Yields each region with the values alive at its end."""
    nodes = list(old.graph)
    born = {str(value.name): index for index, node in enumerate(nodes) for value in node.outputs}
    last_read = {
        str(value.name): index for index, node in enumerate(nodes) for value in reads(node)
    }
    ends = []
    for region in regions:
        names = [*region.old.feeds(born), *region.new.feeds(born)]
        names += [str(value.name) for value in region.old.results]
        end = max(born[name] for name in names)
        ends.append(end)
        for name in (*names, *region.new.feeds(feeds)):
            last_read[name] = max(last_read.get(name, end), end)

    values, start = dict(feeds), 0
    compared = {name for r in regions for p in (r.old, r.new) for name in p.feeds(born)}
    compared |= {str(value.name) for region in regions for value in region.old.results}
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
                outputs = Piece(old, stretch, results).run(values)
            except TvmExtError as error:
                raise Unverifiable(f"it cannot be run in parts. {error}".rstrip(".")) from error
            values.update(zip((str(value.name) for value in results), outputs))
            start = end + 1
        yield region, values
