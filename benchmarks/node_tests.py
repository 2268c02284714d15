"""Runs the node tests of the onnx 1.18 package through tvm_ext.compile or a peer.

    python -m benchmarks.node_tests onnxruntime peer.jsonl [--data FOLDER] [--only PATTERN]
    python -m benchmarks.node_tests tvm-ext results.jsonl [--beside peer.jsonl]
    python -m benchmarks.node_tests stock stock.jsonl

An input that sets a shape or an axis is made a constant first, as it is in an exported model.
Cases run in a worker process, which is replaced if it dies or hangs. Each outcome is appended to
the results file at once, and a second run does only the cases that the file lacks. Later onnx
packages have no test data, so on Relax pass the 1.18 package's backend/test/data/node as --data.
"""

import argparse
import json
import multiprocessing
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from ml_dtypes import bfloat16

import tvm_ext
from tvm_ext.graph.evaluate import plain_session
from tvm_ext.system.installed import HAS_RELAY, tvm

Arrays = list[np.ndarray]
Runner = Callable[[Arrays], Arrays]

TIMEOUT_SECONDS = 180
# ONNX's own relative tolerance. Its absolute one, 1e-7, is below the rounding of a float32 sum.
RELATIVE, ABSOLUTE = 1e-3, 1e-5
_BFLOAT_RELATIVE = 2.0**-6  # ONNX's too
_LONGEST_QUOTE = 300
# What the tests call the inputs that set shapes or axes. A few ops need theirs listed by position.
_SETTINGS = {
    *("axes", "axis", "shape", "new_shape", "starts", "ends", "steps", "pads", "split", "repeats"),
    *("scales", "sizes", "size", "k", "depth", "image_shape", "block_shape", "output_shape"),
    *("start", "limit", "delta", "frame_step", "frame_length", "dft_length"),
}
_SETTINGS_OF = {
    **dict.fromkeys(("BlackmanWindow", "HammingWindow", "HannWindow", "ConstantOfShape"), (0,)),
    "MelWeightMatrix": (0, 1, 2, 3, 4),
    "Tile": (1,),
}


def with_onnxruntime(proto: onnx.ModelProto) -> Runner:
    session = onnxruntime.InferenceSession(proto.SerializeToString(), plain_session())
    names = [value.name for value in session.get_inputs()]

    def run(inputs: Arrays) -> Arrays:
        results = session.run(None, dict(zip(names, inputs, strict=True)))
        return [x for each in results for x in (each if isinstance(each, list) else [each])]

    return run


def with_tvm_ext(proto: onnx.ModelProto) -> Runner:
    model = tvm_ext.compile(proto, threads=1, cache=False)
    return lambda inputs: model.run({spec.name: x for spec, x in zip(model.inputs, inputs)})


def with_stock_tvm(proto: onnx.ModelProto) -> Runner:
    """TVM's importer and virtual machine, with default settings."""
    if HAS_RELAY:
        module, _ = tvm.relay.frontend.from_onnx(proto)
        main = tvm.relay.create_executor("vm", module, tvm.cpu(), "llvm").evaluate()
        tensor = tvm.nd.array
    else:
        from tvm.relax.frontend.onnx import from_onnx  # Only a TVM with Relax has it.

        module = tvm.relax.transform.DecomposeOpsForInference()(from_onnx(proto))
        main = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())["main"]
        tensor = tvm.runtime.tensor

    def arrays(result: tvm.runtime.Object) -> Arrays:
        if hasattr(result, "numpy"):
            return [result.numpy()]
        if isinstance(result, int | float | tvm.runtime.ShapeTuple):
            return [np.array(result)]
        return [array for part in result for array in arrays(part)]

    return lambda inputs: arrays(main(*map(tensor, inputs)))


SYSTEMS = {"tvm-ext": with_tvm_ext, "onnxruntime": with_onnxruntime, "stock": with_stock_tvm}


def stored(folder: Path, side: str, values: Iterable[onnx.ValueInfoProto]) -> Iterator[np.ndarray]:
    """The arrays of a data set's inputs or outputs, with sequences and optionals flattened."""
    for index, value in enumerate(values):
        data = (folder / f"{side}_{index}.pb").read_bytes()
        if value.type.HasField("sequence_type"):
            yield from onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        elif value.type.HasField("optional_type"):
            held = onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
            yield from map(np.asarray, held if isinstance(held, list) else [held])
        else:
            array = onnx.numpy_helper.to_array(onnx.TensorProto.FromString(data))
            # Some bfloat16 tensors are stored as their bits.
            is_bfloat = value.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16
            yield array.view(bfloat16) if is_bfloat else array


def difference(actual: Arrays, expected: Arrays) -> str:
    """How the outputs fail ONNX's own test, or nothing if they pass."""
    if len(actual) != len(expected):
        return f"{len(actual)} outputs for {len(expected)}"
    for index, (got, want) in enumerate(zip(actual, expected)):
        if got.shape != want.shape:
            return f"output {index} has shape {got.shape}, not {want.shape}"
        if want.dtype == bfloat16:
            close = np.allclose(got.astype(float), want.astype(float), _BFLOAT_RELATIVE, 0, True)
        elif want.dtype.kind == "f":
            close = np.allclose(got, want, RELATIVE, ABSOLUTE, equal_nan=True)
        else:
            close = np.array_equal(got, want)
        if not close:
            return f"output {index} is {got.ravel()[:6]}, not {want.ravel()[:6]}"
    return ""


def has_a_witness(proto: onnx.ModelProto, inputs: Arrays, outputs: Arrays) -> bool:
    """Whether ONNX Runtime gives these outputs too. A few of the stored answers are faulty."""
    with suppress(Exception):
        return not difference(outputs, with_onnxruntime(proto)(inputs))
    return False


def with_constant_settings(folder: Path) -> tuple[onnx.ModelProto, Arrays]:
    """The model of a data set, and the inputs that it still takes."""
    proto = onnx.load(folder.parent / "model.onnx")
    graph = proto.graph
    inputs = list(stored(folder, "input", graph.input))
    if not all(value.type.HasField("tensor_type") for value in graph.input):
        return proto, inputs
    # The expanded form of a test has its inputs, but not its node.
    plain = Path(re.sub(r"_expanded(_ver\d+)?$", "", str(folder.parent)), "model.onnx")
    settings = _SETTINGS.union(
        node.input[position]
        for node in onnx.load(plain).graph.node
        for position in _SETTINGS_OF.get(node.op_type, ())
    )
    remaining = []
    for value, data in zip(list(graph.input), inputs):
        if value.name in settings:
            graph.input.remove(value)
            graph.initializer.append(onnx.numpy_helper.from_array(data, value.name))
        else:
            remaining.append(data)
    proto.ir_version = max(proto.ir_version, 4)  # Before it, a constant had to be an input too.
    return proto, remaining


def judge(system: str, case: Path) -> tuple[str, str]:
    """The outcome of one case, and its details."""
    run = None
    try:
        for folder in sorted(case.glob("test_data_set_*")):
            proto, inputs = with_constant_settings(folder)
            run = SYSTEMS[system](proto)
            outputs = run(inputs)
            if found := difference(outputs, list(stored(folder, "output", proto.graph.output))):
                if difference(outputs, run(inputs)):
                    return "random", ""
                return "disputed" if has_a_witness(proto, inputs, outputs) else "wrong", found
    except tvm_ext.TvmExtError as error:
        return "refused" if run is None else "exception", str(error)
    except Exception as error:
        return "exception", f"{type(error).__name__}: {str(error).strip()[-_LONGEST_QUOTE:]}"
    return "passed", ""


def serve(system: str, connection: Connection) -> None:
    os.environ["TOPHUB_LOCATION"] = "NONE"
    os.environ["TVM_NUM_THREADS"] = "1"
    warnings.simplefilter("ignore")
    with open(os.devnull, "w") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(nowhere.fileno(), stream.fileno())
    while True:
        connection.send(judge(system, connection.recv()))


def outcomes(system: str, cases: list[Path]) -> Iterator[tuple[Path, str, str]]:
    context = multiprocessing.get_context("spawn")
    remaining = cases[::-1]
    while remaining:
        ours, theirs = context.Pipe()
        worker = context.Process(target=serve, args=(system, theirs), daemon=True)
        worker.start()
        theirs.close()
        try:
            while remaining:
                case = remaining.pop()
                ours.send(case)
                if not ours.poll(TIMEOUT_SECONDS):
                    yield case, "timed out", ""
                    break
                outcome, detail = ours.recv()
                yield case, outcome, detail
        except (EOFError, ConnectionError):
            worker.join()
            yield case, "crashed", f"exit status {worker.exitcode}"
        finally:
            worker.kill()
            worker.join()


def by_case(lines: Iterable[str]) -> dict[str, str]:
    return {row["case"]: row["outcome"] for row in map(json.loads, lines)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "--data", type=Path, default=Path(onnx.__path__[0], "backend/test/data/node")
    )
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument("--beside", type=Path, help="another system's results, to compare with")
    args = parser.parse_args()
    cases = [case for case in sorted(args.data.glob("test_*")) if re.search(args.only, case.name)]
    if not cases:
        parser.error(f"no case in {args.data}: pass the node tests of onnx 1.18 as --data")
    with args.results.open("a+") as file:
        file.seek(0)
        done = by_case(file)
        missing = [case for case in cases if case.name not in done]
        for case, outcome, detail in outcomes(args.system, missing):
            done[case.name] = outcome
            row = {"case": case.name, "outcome": outcome, "detail": detail}
            print(json.dumps(row), file=file, flush=True)
            if outcome not in ("passed", "refused"):
                print(f"[{len(done)}/{len(cases)}] {case.name}: {outcome}", flush=True)
    counts = Counter(done[case.name] for case in cases)
    print(f"{len(cases)} cases:", ", ".join(f"{n} {name}" for name, n in counts.most_common()))
    if args.beside:
        theirs = by_case(args.beside.read_text().splitlines())
        ours = [done[case.name] for case in cases if theirs.get(case.name) == "passed"]
        print(f"{ours.count('passed')} of the {len(ours)} that passed in {args.beside}")
    return int(
        args.system == "tvm-ext"
        and bool(counts.keys() - {"passed", "refused", "disputed", "random"})
    )


if __name__ == "__main__":
    sys.exit(main())
