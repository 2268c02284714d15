"""Brings a model to the one form that compiling needs, in place and without copying weights."""

from collections.abc import Iterator

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from ..errors import TvmExtError
from ..graph import Editor, is_op
from ..graph.evaluate import evaluate
from ..graph.ops import Trait, Window, has_trait
from ..graph.query import is_constant, subgraphs
from ..graph.settle import settle_sizes
from ..graph.shapes import refine_outputs
from .onnx_file import freeze_initializers
from .onnx_opsets import restate_new_forms
from .onnx_upgrades import MODERN_OPSET, NodeForm, upgrade

_MODERN_IR_VERSION = 8


def normalize(model: ir.Model) -> ir.Model:
    """Inline functions, fix default inputs, move to opset 18 or later, and resolve `auto_pad`."""
    graph = model.graph
    freeze_initializers(graph)
    if model.functions:
        try:
            InlinePass()(model)
        except (ValueError, ir.passes.PassError, ir.passes.PreconditionError) as error:
            raise TvmExtError(f"Cannot inline the model's functions: {error}") from error
    old = graph.opset_imports[""]
    opset = graph.opset_imports[""] = max(old, MODERN_OPSET)
    model.ir_version = max(model.ir_version, _MODERN_IR_VERSION)
    names = Editor(graph)
    for scope in _scopes(graph):
        scope.opset_imports[""] = opset
        edit = names.within(scope)
        for node in list(scope):
            if node.domain == "":
                edit.begin(node)
                _modernize(node, old, edit)
    restate_new_forms(graph)
    settle_sizes(graph)
    return model


def _scopes(graph: ir.Graph) -> Iterator[ir.Graph]:
    yield graph
    for node in graph:
        for inner in subgraphs(node):
            yield from _scopes(inner)


def _modernize(node: ir.Node, old: int, edit: Editor) -> None:
    form = NodeForm.of(node, old, edit)
    if old < MODERN_OPSET:
        upgrade(form)
        if node.graph is None:
            return
    if has_trait(node, Trait.WINDOW):
        _state_pads(form)
    form.apply()
    refine_outputs(node, edit.opset)
    if is_op(node, "QuantizeLinear") and all(is_constant(x) for x in node.inputs if x is not None):
        # Kernels pack quantized weights, so they need them as constants.
        results = evaluate(node, edit.opset)
        if results is not None:
            edit.replace(node, edit.constant(results[0]))


def _state_pads(form: NodeForm) -> None:
    window = Window.of(form.node)
    if not window.has_implicit_pads or window.pads is None:
        return
    if window.is_padded_to_same:
        form.attributes.pop("ceil_mode", None)
    form.attributes.pop("auto_pad", None)
    form.attributes.pop("output_shape", None)
    form.attributes["pads"] = window.pads
