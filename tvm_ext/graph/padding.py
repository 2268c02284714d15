"""Older names for parts of `ops.Window`."""

import onnx_ir as ir

from .ops import Trait, Window, ops_with

WINDOW_OPS = tuple(ops_with(Trait.WINDOW))


def kernel_shape(node: ir.Node) -> tuple[int, ...] | None:
    return Window.of(node).kernel or None


def explicit_pads(node: ir.Node) -> list[int] | None:
    pads = Window.of(node).pads
    return None if pads is None else list(pads)


def has_implicit_pads(node: ir.Node) -> bool:
    return Window.of(node).has_implicit_pads
