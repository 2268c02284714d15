"""Computes what is known before the model runs: shapes, constants and the branch of an If.

The driver visits nodes in order, so each folded shape is there when inference reaches its reader.
"""

import math

import numpy as np
import onnx_ir as ir

from tvm_ext.graph import (
    Declined,
    Editor,
    attribute,
    constant,
    is_pure,
    rank_of,
    require,
    rule,
    static_shape,
)
from tvm_ext.graph.evaluate import evaluate
from tvm_ext.graph.ops import Trait, has_trait, measured_axes, ops_with
from tvm_ext.graph.query import is_constant, is_read, operand, subgraphs
from tvm_ext.graph.settle import settle_size
from tvm_ext.graph.shapes import refine_outputs

# How many more elements than its inputs a folded result may have.
GROWTH_BUDGET = 2**18


@rule()
def remove_dead_node(node: ir.Node, edit: Editor) -> None:
    """a node that nothing reads  →  nothing"""
    if not any(map(is_read, node.outputs)) and is_pure(node):
        edit.replace(node)


@rule()
def fold_constant(node: ir.Node, edit: Editor) -> None:
    """op(constants)  →  constant, within a size budget"""
    if refine_outputs(node, edit.opset):
        edit.touched += [reader for value in node.outputs for reader in value.consumers()]
    inputs = [value for value in node.inputs if value is not None]
    if not all(map(is_constant, inputs)):
        return
    if has_trait(node, Trait.QUANTIZES):
        return  # Vendor tools and int8 kernels read their parameters from these nodes.
    if node.op_type in ("Identity", "Constant") and node.outputs[0].is_graph_output():
        return  # An output needs some node to compute it.
    if not is_pure(node) or subgraphs(node):
        return
    if not all(isinstance(value.type, ir.TensorType) for value in node.outputs if value.name):
        return
    if node.op_type != "Constant" and not has_trait(node, Trait.FILTERS):
        shapes = [static_shape(value) for value in node.outputs if value.name]
        require(None not in shapes, "the size of the result is unknown")
        size = sum(math.prod(shape or ()) for shape in shapes)
        given = sum(math.prod(static_shape(value) or ()) for value in set(inputs))
        require(size <= given + GROWTH_BUDGET, f"it would store {size:,} elements for {given:,}")
    results = evaluate(node, edit.opset)
    if results is None:
        raise Declined("the node cannot be computed from these constants")
    if all(result.dtype.kind not in "OSU" for result in results):
        edit.replace(node, *map(edit.constant, results))


@rule(*ops_with(Trait.MEASURES))
def fold_shape(node: ir.Node, edit: Editor) -> None:
    """Shape(x), Size(x)  →  constant, where the sizes are known"""
    shape = operand(node, 0).shape
    if shape is None:
        return
    dims = shape.dims[measured_axes(node)]
    sizes = [dim for dim in dims if isinstance(dim, int) and dim >= 0]
    if len(sizes) == len(dims):
        result = sizes if node.op_type == "Shape" else math.prod(sizes)
        edit.replace(node, edit.constant(np.array(result, np.int64)))


@rule("If")
def take_live_branch(node: ir.Node, edit: Editor) -> None:
    """If(constant)  →  the nodes of the branch that runs"""
    condition = constant(node.inputs[0])
    if condition is None or condition.size != 1:
        return
    require(is_pure(node), "a branch holds a custom or random op")
    branch: ir.Graph = attribute(node, "then_branch" if condition.item() else "else_branch")
    results = list(branch.outputs)
    branch.outputs.clear()
    constants = list(branch.initializers.values())
    nodes = list(branch)
    branch.initializers.clear()
    branch.remove(nodes)
    # Names need only be unique within their scope, so two branches may have used the same one.
    outputs = [value for each in nodes for value in each.outputs]
    named: list[ir.Value | ir.Node] = [*constants, *nodes, *outputs]
    for each in named:
        if each.name:
            each.name = edit.fresh_name(each.name)
    for value in constants:
        edit.graph.register_initializer(value)
    edit.adopt(nodes)
    edit.replace(node, *results)


@rule("CastLike")
def resolve_cast_like(node: ir.Node, edit: Editor) -> None:
    """CastLike(x, y)  →  Cast(x, the type of y)"""
    dtype = operand(node, 1).dtype
    if dtype is not None:
        edit.replace(node, edit.op("Cast", node.inputs[0], to=int(dtype), **node.attributes))


@rule("Range")
def unwrap_range_bounds(node: ir.Node, edit: Editor) -> None:
    """Range([a], b, c)  →  Range(a, b, c), since runtimes refuse the first once it is constant"""
    given = [constant(value) for value in node.inputs]
    wrapped = [data is not None and data.shape == (1,) for data in given]
    if any(wrapped):
        bounds = zip(node.inputs, given, wrapped)
        inputs = (np.reshape(np.asarray(data), ()) if fix else x for x, data, fix in bounds)
        edit.replace(node, edit.like(node, *inputs))


@rule("STFT")
def complete_stft(node: ir.Node, edit: Editor) -> None:
    """STFT(x[batch, time])  →  STFT(x[batch, time, 1]), as only runtimes take PyTorch's form"""
    if rank_of(node.inputs[0]) == 2:
        signal = edit.op("Unsqueeze", node.inputs[0], np.array([2], np.int64))
        edit.replace(node, edit.like(node, signal, *node.inputs[1:]))


RULES = (
    remove_dead_node,
    unwrap_range_bounds,
    complete_stft,
    fold_constant,
    settle_size,
    fold_shape,
    take_live_branch,
    resolve_cast_like,
)
