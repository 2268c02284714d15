"""Times `optimize` beside three other simplifiers, and checks how it scales.

python -m benchmarks.optimize peers [FILE ...]   needs onnxslim, onnxsim and onnxscript
python -m benchmarks.optimize scaling
python -m benchmarks.optimize memory [FILE ...]
python -m benchmarks.optimize relay              needs a TVM with Relay
"""

import logging
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from typing import Annotated

import numpy as np
import onnx
import typer

import tvm_ext.onnx

app = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None)
Files = Annotated[list[Path] | None, typer.Argument(help="[default: the benchmark's models]")]

_MODELS = ("mobilenetv3_small", "mobilenetv3_large", "resnet18", "resnet50", "minilm")
# Each reads `source` and writes `output`, with its own verification off. They are text so that
# the same words run in this process and in a new one.
_TOOLS = {
    "tvm-ext": "import tvm_ext.onnx; tvm_ext.onnx.optimize(source, output, verify=False)",
    "onnxslim": "import onnx, onnxslim; onnx.save(onnxslim.slim(onnx.load(source)), output)",
    "onnxsim": "import onnx, onnxsim; onnx.save(onnxsim.simplify(onnx.load(source))[0], output)",
    "onnxscript": "import onnx_ir as ir, onnxscript.optimizer as optimizer; "
    "model = ir.load(source); optimizer.optimize(model); ir.save(model, output)",
}


def _row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def _header(*names: str) -> None:
    _row(*names)
    _row(*["---"] * len(names))


def _seconds(function: Callable[..., object], *args: object) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def _sources(files: list[Path] | None) -> Iterator[tuple[Path, Path]]:
    """Each model's path, and one to write to."""
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "output.onnx"
        if files:
            yield from ((path, output) for path in files)
            return
        from .models import build  # It needs the `bench` extra.

        for name in _MODELS:
            path = Path(folder) / f"{name}.onnx"
            onnx.save(build(name), path)
            yield path, output


def _run_here(code: str, source: Path, output: Path) -> None:
    exec(code, {"source": str(source), "output": str(output)})


def _run_apart(code: str, source: Path, output: Path) -> str:
    words = [sys.executable, "-c", f"import sys; source, output = sys.argv[1:]; {code}"]
    done = subprocess.run([*words, source, output], check=True, capture_output=True, text=True)
    return done.stdout


@app.command()
def peers(
    files: Files = None,
    rounds: int = 5,
    new_process: Annotated[bool, typer.Option(help="Count Python's start and imports.")] = False,
) -> None:
    """Median seconds from file to file, over alternating rounds, and the nodes left."""
    logging.disable(logging.WARNING)
    _header("Model", "Nodes", *(f"{tool} s (nodes)" for tool in _TOOLS), "Quickest peer / ours")
    for source, output in _sources(files):
        times: dict[str, list[float]] = {tool: [] for tool in _TOOLS}
        nodes = {}
        for _ in range(1 + rounds):
            for tool, code in _TOOLS.items():
                output.unlink(missing_ok=True)
                run = _run_apart if new_process else _run_here
                times[tool].append(_seconds(run, code, source, output))
                nodes[tool] = len(onnx.load(output, load_external_data=False).graph.node)
        # The first round pays for imports and cold files.
        ours, *others = medians = [statistics.median(each[1:]) for each in times.values()]
        cells = (f"{seconds:.3f} ({nodes[tool]})" for tool, seconds in zip(_TOOLS, medians))
        before = len(onnx.load(source, load_external_data=False).graph.node)
        _row(source.stem, before, *cells, f"{min(others) / ours:.2f}")


def _line_of(ops: list[str], count: int) -> onnx.ModelProto:
    """`count` nodes in a row. The binary ones all read one constant."""
    nodes = []
    for i, op in zip(range(count), cycle(ops)):
        inputs = [f"v{i}", "k"] if op in ("Add", "Mul") else [f"v{i}"]
        nodes.append(onnx.helper.make_node(op, inputs, [f"v{i + 1}"]))
    first, last = (
        onnx.helper.make_tensor_value_info(f"v{i}", onnx.TensorProto.FLOAT, [4, 4])
        for i in (0, count)
    )
    constant = onnx.numpy_helper.from_array(np.full(4, 0.5, np.float32), "k")
    graph = onnx.helper.make_graph(nodes, "line", [first], [last], [constant])
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)])


@app.command()
def scaling(largest: int = 100_000) -> None:
    """Seconds for ever longer graphs. Linear time keeps the last column level."""
    kinds = {
        "one chain": ["Add"],
        "many short chains": ["Add", "Add", "Mul", "Mul", "Tanh"],
        "transposes and no-ops": ["Transpose", "Identity", "Transpose", "Tanh"],
    }
    _header("Graph", "Nodes", "Nodes left", "Seconds", "Microseconds a node")
    for kind, ops in kinds.items():
        for count in (largest // 100, largest // 10, largest):
            model = _line_of(ops, count)
            start = time.perf_counter()
            left = len(tvm_ext.onnx.optimize(model, verify=False).ir_model.graph)
            seconds = time.perf_counter() - start
            _row(kind, count, left, f"{seconds:.2f}", f"{seconds / count * 1e6:.0f}")


@app.command()
def memory(files: Files = None) -> None:
    """The peak of a new process, on Linux, beside 300 MB plus three times the file."""
    _header("Model", "File MB", "Peak MB", "With verification MB", "Limit MB")
    for source, output in _sources(files):
        peaks = []
        for verify in (False, True):
            code = _TOOLS["tvm-ext"].replace("False", str(verify))
            status = _run_apart(f"{code}; print(open('/proc/self/status').read())", source, output)
            peaks.append(int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024)
        size = source.stat().st_size
        _row(source.stem, *(f"{n / 1e6:.0f}" for n in (size, *peaks, 300e6 + 3 * size)))


@app.command("relay")
def on_relay(nodes: int = 10_000, depth: int = 50_000, stock: bool = False) -> None:
    """`simplify()` on Relay functions. --stock adds SimplifyExpr, which needs far fewer --nodes."""
    # The other commands need no TVM.
    from tvm import IRModule, relay, transform

    from tvm_ext.relay import simplify

    def module(steps: list[Callable[[relay.Expr], relay.Expr]], count: int) -> IRModule:
        value = x = relay.var("x", shape=(4, 4))
        for _, step in zip(range(count), cycle(steps)):
            value = step(value)
        return IRModule.from_expr(relay.Function([x], value))

    def add(value: relay.Expr) -> relay.Expr:
        return value + relay.const(np.full(4, 0.5, np.float32))

    def multiply(value: relay.Expr) -> relay.Expr:
        return value * relay.const(np.full(4, 0.5, np.float32))

    _header("Graph", "Pass", "Seconds")
    mixed = module([add, add, multiply, multiply, relay.tanh], nodes)
    _row(f"{nodes} nodes", "simplify()", f"{_seconds(simplify(), mixed):.2f}")
    if stock:
        passes = [relay.transform.InferType(), relay.transform.SimplifyExpr()]
        seconds = _seconds(transform.Sequential(passes), mixed)
        _row(f"{nodes} nodes", "SimplifyExpr", f"{seconds:.2f}")
    deep = module([add], depth)
    _row(f"{depth} deep", "simplify()", f"{_seconds(simplify(), deep):.2f}")


if __name__ == "__main__":
    app()
