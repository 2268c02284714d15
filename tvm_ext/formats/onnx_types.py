"""Gives a model that was just read the input shapes that the user chose, and types throughout."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral

import onnx
import onnx_ir as ir

from ..errors import TvmExtError, suggest
from ..graph.ops import Resize, Trait, has_trait, may_be_misjudged, runtime_sizes
from ..graph.query import opset_of, subgraphs
from ..graph.shapes import INFERENCE_ERRORS, forget_sizes, infer_outputs

Shapes = Mapping[str, Sequence[int]]

_DEEPEST_CALL = 16  # ends the search in a file whose functions call themselves


def bind_shapes(graph: onnx.GraphProto, shapes: Shapes) -> None:
    """Fix the named inputs. Another input's dimension of the same name is left as it is."""
    inputs = {value.name: value for value in graph.input}
    for value in (*graph.input, *graph.output, *graph.value_info):
        for dim in value.type.tensor_type.shape.dim:
            # Some exporters write an unknown size as -1 or "?".
            if dim.dim_value < 0 or dim.dim_param in ("?", "-1", "None"):
                dim.Clear()
    for name, shape in shapes.items():
        if name not in inputs:
            raise TvmExtError(f"The model has no input {name!r}. {suggest(name, inputs)}")
        if not inputs[name].type.HasField("tensor_type"):
            raise TvmExtError(f"Input {name!r} is not a tensor, so it takes no shape.")
        _bind(name, inputs[name].type.tensor_type, shape)


def _bind(name: str, tensor: onnx.TypeProto.Tensor, shape: Sequence[int]) -> None:
    sizes = list(shape) if hasattr(shape, "__iter__") else [None]
    if not all(isinstance(size, Integral) and 0 <= int(size) < 2**63 for size in sizes):
        raise TvmExtError(f"The shape of {name!r} must be sizes like (1, 3, 224, 224): {shape!r}.")
    if tensor.HasField("shape"):
        dims = tensor.shape.dim
        has = "x".join(str(dim.dim_value or dim.dim_param or "?") for dim in dims) or "()"
        given = "x".join(map(str, sizes))
        if len(dims) != len(sizes):
            raise TvmExtError(
                f"Input {name!r} has {len(dims)} dimensions ({has}), but the shape given has "
                f"{len(sizes)} ({given}). Give one size for each."
            )
        if any(dim.dim_value not in (0, size) for dim, size in zip(dims, sizes)):
            raise TvmExtError(
                f"Input {name!r} has the shape {has}, which does not allow {given}. Only dynamic "
                "dimensions can be set; `tvm-ext rebatch` changes a fixed batch size."
            )
    fixed = [onnx.TensorShapeProto.Dimension(dim_value=int(size or 0)) for size in sizes]
    tensor.shape.CopyFrom(onnx.TensorShapeProto(dim=fixed))


def infer_types(proto: onnx.ModelProto) -> tuple[onnx.ModelProto, list[ir.Shape | None]]:
    """The model with inferred types, and the shapes that it declared for its outputs.

    Recorded shapes go stale when a model is edited, and a rewrite that trusts one gives wrong
    values. So they are kept only where nothing else can tell: after a custom op.
    """
    graph = proto.graph
    declared = [ir.serde.deserialize_type_proto_for_shape(value.type) for value in graph.output]
    local = {(function.domain, function.name) for function in proto.functions}
    trusted = {value.name for value in graph.input}
    for node in graph.node:
        if node.domain not in ("", "ai.onnx") and (node.domain, node.op_type) not in local:
            trusted.update(node.output)
    kept = [value for value in graph.value_info if value.name in trusted]
    del graph.value_info[:]
    graph.value_info.extend(kept)
    for value in graph.output:
        if value.name not in trusted and value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for body in (graph, *proto.functions):
        _state_defaults(body.node)
    try:
        return onnx.shape_inference.infer_shapes(proto), declared
    except onnx.shape_inference.InferenceError as error:
        raise ValueError(str(error)) from None


def _state_defaults(nodes: Iterable[onnx.NodeProto]) -> None:
    """An STFT is one-sided by default, but older releases of onnx infer the two-sided shape."""
    for node in nodes:
        if node.op_type == "STFT" and not node.domain and not node.attribute:
            node.attribute.append(onnx.helper.make_attribute("onesided", 1))
        elif node.op_type in ("If", "Loop", "Scan"):
            for each in node.attribute:
                _state_defaults(each.g.node)


def correct_shapes(model: ir.Model, declared: Sequence[ir.Shape | None]) -> None:
    """Mend what `infer_types` rounded wrongly, and fill its gaps from the declared outputs."""
    _infer_again(model, model.graph, set())
    # The exporter may have taken the declared sizes from the same inference.
    doubted: set[ir.Value] = set()
    for node in model.graph:
        if may_be_misjudged(node) or _calls_rounding(model, node) or doubted & {*node.inputs}:
            doubted.update(node.outputs)
    for value, shape in zip(model.graph.outputs, declared):
        if shape is not None and value in doubted:
            shape = ir.Shape([None if isinstance(dim, int) else dim for dim in shape])
        if value.shape is None:
            value.shape = None if shape is None else shape.copy()
        elif shape is not None and len(shape) == len(value.shape):
            dims = zip(value.shape, shape)
            value.shape = ir.Shape([new if isinstance(new, int) else old for new, old in dims])


def _infer_again(model: ir.Model, graph: ir.Graph, stale: set[ir.Value]) -> None:
    """Infer again from each node whose size is rounded wrongly. `stale` gathers what follows."""
    for node in graph:
        count = len(stale)
        reads_stale = not stale.isdisjoint(node.inputs)
        for inner in subgraphs(node):
            if reads_stale:
                stale.update(inner.inputs)
                for value in inner.inputs:
                    forget_sizes(value)
            _infer_again(model, inner, stale)
        if reads_stale or len(stale) > count or runtime_sizes(node) or _calls_rounding(model, node):
            stale.update(node.outputs)
            # Only the file can tell what a custom op gives.
            if node.domain == "" or node.op_identifier() in model.functions:
                for value in node.outputs:
                    forget_sizes(value)
                with suppress(*INFERENCE_ERRORS):
                    infer_outputs(node, opset_of(model.graph))


def _calls_rounding(model: ir.Model, node: ir.Node, depth: int = _DEEPEST_CALL) -> bool:
    """Whether the node calls a local function in which a size may be misjudged."""
    function = model.functions.get(node.op_identifier())
    if function is None or not depth:
        return False
    for inner in function.all_nodes():
        # The caller may supply a pool's attributes, or a Resize's scales.
        is_open = any(each.is_ref() for each in inner.attributes.values())
        if has_trait(inner, Trait.POOLS) and is_open and "ceil_mode" in inner.attributes:
            return True
        if has_trait(inner, Trait.RESIZES):
            resize = Resize.of(inner)
            if resize.sizes is None and not resize.scales:
                return True
        if may_be_misjudged(inner) or _calls_rounding(model, inner, depth - 1):
            return True
    return False
