"""The harness and its command. No test asserts a speed."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import onnx
import psutil
import pytest

from benchmarks import models
from support import make_model
from tvm_ext.bench import harness, tables
from tvm_ext.bench.results import Measurement, Timing
from tvm_ext.bench.worker import Built, Worker
from tvm_ext.errors import TvmExtError

ROOT = Path(__file__).parents[2]
QUICK = ["--threads", "1", "--rounds", "2", "--round-seconds", "0.01"]
DOUBLE = make_model("(float[2] x) => (float[2] y)", "y = Add(x, x)")


def run(module, *arguments):
    line = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, cwd=ROOT)


def test_command_times_every_engine(tmp_path):
    path, peers = tmp_path / "$a_{$.onnx", "stock,onnxruntime,openvino,pipeline"
    onnx.save(models.tiny(), path)
    done = run("tvm_ext.cli", "bench", path, "--peers", peers, "-o", tmp_path, *QUICK)
    assert done.returncode == 0, done.stderr
    assert "round 2 of 2" in done.stderr
    (record,) = json.loads(path.with_suffix(".json").read_text())["results"]
    assert list(record["engines"]) == ["tvm-ext", *peers.split(",")]
    for timing in record["engines"].values():
        assert (timing["note"], len(timing["rounds"])) == ("", 2) and timing["error"] < 1e-5
    assert path.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


def test_command_lists_kernels(tmp_path):
    onnx.save(models.tiny(), tmp_path / "m.onnx")
    options = ["--peers", "none", "--kernels", "-o", tmp_path, *QUICK]
    done = run("tvm_ext.cli", "bench", tmp_path / "m.onnx", *options)
    assert done.returncode == 0, done.stderr
    assert "100.0%" in done.stdout.partition("Of peak")[2]


def test_suite_goes_on_past_a_bad_file_and_says_so(tmp_path):
    (tmp_path / "bad.onnx").write_text("not a model")
    onnx.save(models.tiny(), tmp_path / "good.onnx")
    done = run("benchmarks", "folder", tmp_path, "--peers", "none", "--output", tmp_path, *QUICK)
    assert done.returncode == 1 and "not an ONNX model" in done.stdout, done.stderr
    records = json.loads((tmp_path / "folder.json").read_text())["results"]
    assert [len(record["engines"]["tvm-ext"]["rounds"]) for record in records] == [0, 2]


class FakeWorker:
    """Doubles its input, but for the engines in `wrong` and `broken`."""

    wrong = broken = ()

    def __init__(self, timeout):
        self.close = self.peak_bytes = lambda: None

    def build(self, engine, job, feeds):
        self.engine = engine
        if engine in self.broken:
            raise TvmExtError("it broke")
        return Built("1", 0.0, [feeds["x"] * (3 if engine in self.wrong else 2)])

    def time(self, seconds):
        self.turns.append(self.engine)
        return 1.0


@pytest.fixture
def fake(monkeypatch):
    kind = type("Fake", (FakeWorker,), {"turns": []})
    monkeypatch.setattr(harness, "Worker", kind)
    return kind


def test_rounds_rotate_and_a_failing_peer_gets_a_note(fake):
    fake.broken, fake.wrong = ["stock"], ["openvino"]
    (result,) = harness.benchmark(DOUBLE, "m", harness.Settings(rounds=2))
    engines = result.engines
    assert fake.turns == ["tvm-ext", *["onnxruntime", "openvino"] * 2, "tvm-ext"]
    assert engines["stock"].note == "it broke" and "off by 0.5" in engines["openvino"].note


def test_our_wrong_values_are_never_timed(fake):
    fake.wrong = ["tvm-ext"]
    with pytest.raises(TvmExtError, match=r"off by 0\.5"):
        next(harness.benchmark(DOUBLE, "m", harness.Settings()))
    assert fake.turns == []


@pytest.mark.parametrize("fault", ["wrong", "broken"])
def test_a_faulty_plain_build_is_never_timed_and_fails_the_run(fake, fault):
    settings = harness.Settings(peers=["pipeline"], rounds=1)
    assert next(harness.benchmark(DOUBLE, "m", settings)).is_right
    setattr(fake, fault, ["pipeline"])
    fake.turns.clear()
    assert not next(harness.benchmark(DOUBLE, "m", settings)).is_right
    assert fake.turns == ["tvm-ext"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peers": ["openvno"]}, "Did you mean 'openvino'"),
        ({"rounds": 0}, "above 0"),
        ({"round_seconds": float("nan")}, "above 0"),
        ({"threads": [1, 10**6]}, "at most"),
    ],
)
def test_bad_settings(change, message):
    with pytest.raises(TvmExtError, match=message):
        replace(harness.Settings(), **change)


def test_a_dynamic_input_needs_a_shape():
    model = make_model("(float[N] x) => (float[N] y)", "y = Relu(x)")
    with pytest.raises(TvmExtError, match="--shape x:1"):
        next(harness.benchmark(model, "m", harness.Settings()))


def test_a_late_worker_is_ended():
    before = set(psutil.Process().children())
    worker = Worker(timeout=0)
    with pytest.raises(TvmExtError, match="no result within"):
        worker.build("onnxruntime", None, {})
    worker.close()
    assert set(psutil.Process().children()) <= before


def test_ratios_are_to_the_faster_peer():
    times = {"tvm-ext": [1, 2, 3], "stock": [1], "onnxruntime": [8], "openvino": [6]}
    engines = {name: Timing(rounds=rounds) for name, rounds in times.items()}
    result = Measurement(
        model="m", machine="cpu", target="host", threads=1, precision="fp32", engines=engines
    )
    header, row = tables.summary([result])
    cells = dict(zip(header, row))
    assert (cells["Over the faster peer"], cells["stock ms"]) == ("3.00x", "1000 (0.50x)")
    assert cells["Spread"] == "100%"


@pytest.mark.parametrize(
    ("engine", "own"),
    [
        ("saved", set()),
        ("onnxruntime", {"onnxruntime"}),
        ("openvino", {"openvino"}),
        ("stock", {"tvm"}),
    ],
)
def test_a_worker_loads_no_other_engine(engine, own):
    code = f"""
import sys, tvm_ext.bench.worker as worker
worker.import_engine({engine!r})
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert loaded & {"tvm", "onnxruntime", "openvino", "tvm_ext.compiler", "matplotlib"} == own
