"""Stock Relay's kernels as a standalone model, so that an emulator runs them with no runtime.

A few lines of C call them in the order, and on the memory, that Relay's graph executor would.
"""

import json
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tvm_ext.bench.stock_remote import build_stock, interface
from tvm_ext.codegen.build import emit, llvm_target
from tvm_ext.runtime.manifest import Manifest
from tvm_ext.runtime.native.link import Code
from tvm_ext.runtime.static import StaticModel
from tvm_ext.targets import Cpu, toolchain

_ALIGNMENT = 128
# Address space only: the emulator touches what the kernels use.
_WORKSPACE_BYTES = 256 << 20
_TYPE_CODES = {"i": 0, "u": 1, "b": 1, "f": 2}
_PRELUDE = """\
#include <stdint.h>
typedef struct { void* data; int32_t device[2], rank; uint8_t code, bits; uint16_t lanes;
                 const int64_t *shape, *strides; uint64_t offset; } Tensor;
typedef union { int64_t integer; void* pointer; } Value;
typedef int Kernel(Value*, const int*, int, Value*, int*, void*);
"""


def stock_program(source: onnx.ModelProto, cpu: Cpu, keys: list[str]) -> StaticModel:
    """`keys` pick Relay's schedules: "arm_cpu", "hexagon" or the generic "cpu"."""
    built = build_stock(source, {**llvm_target(cpu), "keys": keys})
    inputs, outputs = interface(source)
    graph = json.loads(built.get_graph_json())
    params = {name: tensor.numpy() for name, tensor in built.get_params().items()}
    driver, weights, arena_bytes = _driver(graph, params, [spec.name for spec in inputs])
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as name:
        folder = Path(name)
        (folder / "driver.c").write_text(driver)
        calls = (folder / toolchain.compile_object(cpu, folder, "driver.c")).read_bytes()
    code = Code(
        [calls, emit(built.get_lib(), cpu)],
        input_bytes=[spec.nbytes for spec in inputs],
        output_bytes=[spec.nbytes for spec in outputs],
        weight_bytes=len(weights),
        arena_bytes=arena_bytes,
        peak_live_bytes=arena_bytes,
        workspace_bytes=_WORKSPACE_BYTES,
    )
    return StaticModel(Manifest(cpu, inputs, outputs), code, np.frombuffer(weights, np.uint8))


def _driver(
    graph: dict[str, Any], params: dict[str, np.ndarray], inputs: list[str]
) -> tuple[str, bytearray, int]:
    """C that defines `tvm_ext_run`, its weights, and the size of its arena."""
    shapes, storage = graph["attrs"]["shape"][1], graph["attrs"]["storage_id"][1]
    dtypes = [np.dtype(name) for name in graph["attrs"]["dltype"][1]]
    sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in zip(shapes, dtypes)]
    first = graph["node_row_ptr"]

    addresses, weights = {}, bytearray()
    for index, node in enumerate(graph["nodes"]):
        if node["op"] == "null" and node["name"] in params:
            weights += bytes(-len(weights) % _ALIGNMENT)
            addresses[storage[first[index]]] = f"weights + {len(weights)}"
            weights += params[node["name"]].tobytes()
        elif node["op"] == "null":
            addresses[storage[first[index]]] = f"input{inputs.index(node['name'])}"
    largest: dict[int, int] = defaultdict(int)
    for block, size in zip(storage, sizes):
        largest[block] = max(largest[block], size)
    arena_bytes = 0
    for block in sorted(largest.keys() - addresses.keys()):
        addresses[block] = f"arena + {arena_bytes}"
        arena_bytes += largest[block] + -largest[block] % _ALIGNMENT

    lines = ["Value result; int result_type;"]
    for entry, (shape, dtype) in enumerate(zip(shapes, dtypes)):
        element = f"{_TYPE_CODES[dtype.kind]}, {1 if dtype.kind == 'b' else dtype.itemsize * 8}, 1"
        lines += [
            f"static const int64_t shape{entry}[] = {{{_listed([*shape, 0])}}};",
            f"static Tensor t{entry} = {{0, {{1, 0}}, {len(shape)}, {element}, shape{entry}}};",
            f"t{entry}.data = {addresses[storage[entry]]};",
        ]
    for index, node in enumerate(graph["nodes"]):
        if node["op"] == "null" or (function := node["attrs"]["func_name"]) == "__nop":
            continue
        entries = [first[source] + slot for source, slot, _ in node["inputs"]]
        entries += range(first[index], first[index + 1])
        values = _listed([f"{{.pointer = &t{entry}}}" for entry in entries])
        lines += [
            f"Kernel {function};",
            f"if ({function}((Value[]){{{values}}}, (int[]){{{_listed([7] * len(entries))}}}, "
            f"{len(entries)}, &result, &result_type, 0)) __builtin_trap();",
        ]
    heads = [first[source] + slot for source, slot, _ in graph["heads"]]
    lines += [f"__builtin_memcpy(output{n}, t{e}.data, {sizes[e]});" for n, e in enumerate(heads)]
    names = [f"input{n}" for n in range(len(inputs))] + [f"output{n}" for n in range(len(heads))]
    parameters = _listed([f"char* {name}" for name in (*names, "weights", "arena")])
    body = "\n".join(lines)
    return (
        f"{_PRELUDE}int tvm_ext_run({parameters}) {{\n{body}\nreturn 0;\n}}\n",
        weights,
        arena_bytes,
    )


def _listed(items: list[Any]) -> str:
    return ", ".join(map(str, items))
