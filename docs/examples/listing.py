"""Prints an ONNX graph for the examples, one node a line and without its weights."""

import onnx


def show(title: str, model: onnx.ModelProto, most: int = 10) -> None:
    print(f"\n{title}")
    for node in model.graph.node[:most]:
        print(f"  {', '.join(node.output)} = {node.op_type}({', '.join(node.input)})")
    if len(model.graph.node) > most:
        print(f"  and {len(model.graph.node) - most} more")
    print()
