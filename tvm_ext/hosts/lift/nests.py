"""Hosts have tuples and ONNX has none, so a host's value is lifted to a nest of graph values."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
import onnx_ir as ir

# An expression of either host. Their classes differ, and only one host's can be imported.
Expr: TypeAlias = Any


class HostTensor(Protocol):
    """A tensor of either TVM, which also speaks DLPack."""

    @property
    def dtype(self) -> object: ...

    def numpy(self) -> np.ndarray: ...

    def __dlpack__(self, *, stream: None = None) -> Any: ...


Dims = tuple[int | None, ...]  # None for a size that is not static

# A value, or a tuple of nests. What is no data at all, such as an axis, is the empty tuple.
Nest: TypeAlias = ir.Value | tuple["Nest", ...]


@dataclass(frozen=True, slots=True)
class TensorKind:
    """A host's tensor type. An unknown dtype stands for anything that rules must not look into."""

    dtype: str = ""
    dims: Dims | None = None


# A host's type: that of a tensor, or of a tuple with at least one field.
Kind: TypeAlias = TensorKind | tuple["Kind", ...]


def leaves(nest: Nest) -> Iterator[ir.Value]:
    if isinstance(nest, tuple):
        for part in nest:
            yield from leaves(part)
    else:
        yield nest


def fields(nest: Nest) -> tuple[Nest, ...]:
    assert isinstance(nest, tuple), "only a tuple has fields"
    return nest


def tensors_of(kind: Kind) -> Iterator[TensorKind]:
    if isinstance(kind, tuple):
        for part in kind:
            yield from tensors_of(part)
    else:
        yield kind


def nested_like(kind: Kind, values: Iterator[ir.Value]) -> Nest:
    """The next values, one for each tensor of `kind`."""
    if isinstance(kind, tuple):
        return tuple(nested_like(part, values) for part in kind)
    return next(values)


def tensor_kind(kind: Kind) -> TensorKind:
    """`kind` if it is a tensor's, or else that of a tensor about which nothing is known."""
    return kind if isinstance(kind, TensorKind) else TensorKind()
