"""Stock Relay's kernels as a standalone model, so that an emulator runs them with no runtime.

A few lines of C call them in the order, and on the memory, that Relay's graph executor would.
"""

import json
import math
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from tvm_ext.bench.tvm_build import build_stock, interface
from tvm_ext.codegen.build import emit, llvm_target
from tvm_ext.runtime.manifest import Manifest
from tvm_ext.runtime.memory import ALIGNMENT
from tvm_ext.runtime.native.link import Code
from tvm_ext.runtime.static import StaticModel
from tvm_ext.targets import Cpu, toolchain

# Address space only: the emulator touches what the kernels use.
_WORKSPACE_BYTES = 256 << 20
_TYPE_CODES = {"i": 0, "u": 1, "b": 1, "f": 2}
_TENSOR_HANDLE = 7  # the type code of a packed function's argument
_PRELUDE = """\
#include <stdint.h>
typedef struct { void* data; int32_t device[2], rank; uint8_t code, bits; uint16_t lanes;
                 const int64_t *shape, *strides; uint64_t offset; } Tensor;
typedef union { int64_t integer; void* pointer; } Value;
typedef int Kernel(Value*, const int*, int, Value*, int*, void*);
"""


def stock_program(source: onnx.ModelProto, cpu: Cpu, keys: list[str]) -> StaticModel:
    """Relay's build of a model. `keys` pick its schedules: "arm_cpu", "hexagon" or "cpu"."""
    built = build_stock(source, {**llvm_target(cpu), "keys": keys})
    inputs, outputs = interface(source)
    graph = _RelayGraph(built.get_graph_json())
    params = {name: tensor.numpy() for name, tensor in built.get_params().items()}
    plan = _plan(graph, params, [spec.name for spec in inputs])
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as name:
        folder = Path(name)
        (folder / "driver.c").write_text(_driver(graph, plan.addresses, len(inputs)))
        calls = (folder / toolchain.compile_object(cpu, folder, "driver.c")).read_bytes()
    code = Code(
        [calls, emit(built.get_lib(), cpu)],
        input_bytes=[spec.nbytes for spec in inputs],
        output_bytes=[spec.nbytes for spec in outputs],
        weight_bytes=len(plan.weights),
        arena_bytes=plan.arena_bytes,
        peak_live_bytes=plan.arena_bytes,
        workspace_bytes=_WORKSPACE_BYTES,
    )
    return StaticModel(Manifest(cpu, inputs, outputs), code, np.frombuffer(plan.weights, np.uint8))


class _RelayGraph:
    """The JSON of Relay's graph executor. Its tensors are numbered, and called entries."""

    def __init__(self, text: str) -> None:
        graph = json.loads(text)
        self.nodes = graph["nodes"]
        self.first_entries: list[int] = graph["node_row_ptr"]  # by node
        self.shapes: list[list[int]] = graph["attrs"]["shape"][1]
        self.dtypes = [np.dtype(name) for name in graph["attrs"]["dltype"][1]]
        self.blocks: list[int] = graph["attrs"]["storage_id"][1]  # of memory, which entries share
        self.sizes = [math.prod(s) * dtype.itemsize for s, dtype in zip(self.shapes, self.dtypes)]
        self.outputs = self.entries(graph["heads"])

    def entries(self, references: list[list[int]]) -> list[int]:
        return [self.first_entries[node] + slot for node, slot, _ in references]


@dataclass(frozen=True)
class _MemoryPlan:
    addresses: dict[int, str]  # of each block, in C
    weights: bytearray
    arena_bytes: int


def _plan(graph: _RelayGraph, params: dict[str, np.ndarray], inputs: list[str]) -> _MemoryPlan:
    addresses = {}
    weights = bytearray()
    for node, entry in zip(graph.nodes, graph.first_entries):
        if node["op"] == "null" and node["name"] in params:
            weights += bytes(-len(weights) % ALIGNMENT)
            addresses[graph.blocks[entry]] = f"weights + {len(weights)}"
            weights += params[node["name"]].tobytes()
        elif node["op"] == "null":
            addresses[graph.blocks[entry]] = f"input{inputs.index(node['name'])}"
    largest: dict[int, int] = defaultdict(int)
    for block, size in zip(graph.blocks, graph.sizes):
        largest[block] = max(largest[block], size)
    arena_bytes = 0
    for block in sorted(largest.keys() - addresses.keys()):
        addresses[block] = f"arena + {arena_bytes}"
        arena_bytes += largest[block] + -largest[block] % ALIGNMENT
    return _MemoryPlan(addresses, weights, arena_bytes)


def _driver(graph: _RelayGraph, addresses: dict[int, str], inputs: int) -> str:
    """C that defines `tvm_ext_run`."""
    lines = ["Value result; int result_type;"]
    for entry, (shape, dtype) in enumerate(zip(graph.shapes, graph.dtypes)):
        bits = 1 if dtype.kind == "b" else dtype.itemsize * 8
        element = f"{_TYPE_CODES[dtype.kind]}, {bits}, 1"
        lines += [
            f"static const int64_t shape{entry}[] = {{{_listed([*shape, 0])}}};",
            f"static Tensor t{entry} = {{0, {{1, 0}}, {len(shape)}, {element}, shape{entry}}};",
            f"t{entry}.data = {addresses[graph.blocks[entry]]};",
        ]
    for index, node in enumerate(graph.nodes):
        if node["op"] == "null" or (function := node["attrs"]["func_name"]) == "__nop":
            continue
        entries = graph.entries(node["inputs"])
        entries += range(graph.first_entries[index], graph.first_entries[index + 1])
        values = _listed(f"{{.pointer = &t{entry}}}" for entry in entries)
        types = _listed(_TENSOR_HANDLE for _ in entries)
        lines += [
            f"Kernel {function};",
            f"if ({function}((Value[]){{{values}}}, (int[]){{{types}}}, "
            f"{len(entries)}, &result, &result_type, 0)) __builtin_trap();",
        ]
    names = [f"input{index}" for index in range(inputs)]
    for index, entry in enumerate(graph.outputs):
        names.append(f"output{index}")
        lines.append(f"__builtin_memcpy(output{index}, t{entry}.data, {graph.sizes[entry]});")
    parameters = _listed(f"char* {name}" for name in (*names, "weights", "arena"))
    body = "\n".join(lines)
    return f"{_PRELUDE}int tvm_ext_run({parameters}) {{\n{body}\nreturn 0;\n}}\n"


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
