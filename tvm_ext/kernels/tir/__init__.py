"""A small language for writing lowered TIR, with explicit vectors and registers."""

from .builder import Builder, Pointer, Register
from .index import Index, IndexLike
from .value import Value, where

__all__ = ["Builder", "Index", "IndexLike", "Pointer", "Register", "Value", "where"]
