"""How often `check --profile qnn` agrees with Qualcomm's HTP compiler, before and after repair.

    python -m benchmarks.qnn_agreement [--random 500] [--development] [MODEL.onnx ...]

It needs the `qnn` extra. ONNX's operator tests are split in two by a hash of their names, and the
random graphs by seed. Tune the profile with --development, and publish only the other part.
"""

import argparse
import os
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx.backend.test.case.node import collect_testcases

from benchmarks.random_graphs import random_graph
from tvm_ext import profiles
from tvm_ext.formats import onnx_file
from tvm_ext.graph.evaluate import plain_session
from tvm_ext.passes.repair import repair
from tvm_ext.passes.simplify import SIMPLIFY

Case = tuple[str, onnx.ModelProto]
_FIRST_HELD_OUT_SEED = 1_000_000
_HTP = {"htp_arch": "73", "soc_model": "43", "enable_htp_fp16_precision": "1"}


@cache
def _provider() -> tuple[list[ort.OrtEpDevice], dict[str, str]]:
    import onnxruntime_qnn as qnn  # It comes with the `qnn` extra.

    ort.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    devices = [device for device in ort.get_ep_devices() if device.ep_name == qnn.EP_NAME]
    return devices, {"backend_path": qnn.get_qnn_htp_path(), **_HTP}


def htp_session(model: bytes) -> ort.InferenceSession | None:
    """The model as it stands, wholly on the HTP, or None if the compiler refuses any of it."""
    options = plain_session()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(*_provider())
    try:
        return ort.InferenceSession(model, options, enable_fallback=0)
    except Exception:  # ONNX Runtime's errors share no narrower base
        return None


def _accepts(model: bytes) -> bool:
    return htp_session(model) is not None


def _start_worker() -> None:
    # The compiler prints its progress from native code.
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


class Judge:
    """The compiler, in a process of its own. A crash counts as a refusal."""

    def __init__(self) -> None:
        _provider()  # a broken installation must not pass for refusals
        self.pool = self._new_pool()

    def accepts(self, model: onnx.ModelProto) -> bool:
        try:
            return self.pool.submit(_accepts, model.SerializeToString()).result()
        except BrokenProcessPool:
            self.pool = self._new_pool()
            return False

    @staticmethod
    def _new_pool() -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, get_context("spawn"), _start_worker)


def operator_tests(development: bool) -> Iterator[Case]:
    """ONNX's tests that ONNX Runtime can load, with each input after the first made a constant."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)  # type: ignore[arg-type]
    for case in cases:
        model = case.model
        if model is None or not case.data_sets or "expanded" in case.name:
            continue
        inputs, outputs = case.data_sets[0]
        plain = all(isinstance(each, np.ndarray | np.generic) for each in (*inputs, *outputs))
        is_for_development = zlib.crc32(case.name.encode()) % 2 == 0
        if not plain or is_for_development != development:
            continue
        for value, data in zip(model.graph.input[1:], inputs[1:]):
            model.graph.initializer.append(
                onnx.numpy_helper.from_array(np.asarray(data), value.name)
            )
        del model.graph.input[1:]
        model.ir_version = max(model.ir_version, 4)
        try:
            ort.InferenceSession(model.SerializeToString(), plain_session(), enable_fallback=0)
            onnx_file.load(model)
        except Exception:
            continue
        yield case.name, model


def compare(title: str, cases: Iterable[Case], judge: Judge) -> None:
    """Print each case on which `check` and the compiler disagree, and then the totals."""
    counts: Counter[str] = Counter()
    for name, model in cases:
        loaded = onnx_file.load(model)
        findings = profiles.check(loaded.graph, "qnn")
        accepted = judge.accepts(model)
        counts["graphs"] += 1
        counts["agree"] += findings.ok == accepted
        counts["refused"] += not accepted
        if findings.ok != accepted:
            counts["false alarms" if accepted else "missed"] += 1
            limits = sorted({problem.limit for problem in findings.problems})
            print(f"  {name}: {f'false alarm {limits}' if accepted else 'missed'}", flush=True)
        if not accepted:
            for each in (*SIMPLIFY, *repair("qnn")):
                each.run(loaded.graph)
            repaired = judge.accepts(onnx_file.to_proto(loaded))
            counts["repaired"] += repaired
            if profiles.check(loaded.graph, "qnn").ok != repaired:
                counts["wrong after repair"] += 1
                print(f"  {name}: {'false alarm' if repaired else 'missed'} after repair")
    if counts:
        print(
            f"{title}: check agrees on {counts['agree']} of {counts['graphs']} "
            f"({counts['agree'] / counts['graphs']:.1%}); {counts['missed']} missed, "
            f"{counts['false alarms']} false alarms. The compiler refuses {counts['refused']}, and "
            f"takes {counts['repaired']} of those after repair, where check is wrong on "
            f"{counts['wrong after repair']}.",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--random", type=int, default=500, help="how many random graphs")
    parser.add_argument("--development", action="store_true", help="use the part for tuning")
    parser.add_argument("--no-operator-tests", action="store_true")
    arguments = parser.parse_args()
    first = 0 if arguments.development else _FIRST_HELD_OUT_SEED
    seeds = range(first, first + arguments.random)
    judge = Judge()
    if not arguments.no_operator_tests:
        compare("ONNX operator tests", operator_tests(arguments.development), judge)
    compare("Random graphs", ((f"seed {seed}", random_graph(seed)) for seed in seeds), judge)
    compare("Models", ((path.name, onnx.load(path)) for path in arguments.models), judge)
    judge.pool.shutdown()


if __name__ == "__main__":
    main()
