from pathlib import Path

import numpy as np
import onnx
import pytest

from support import assert_close, make_model
from tvm_ext.cli import app
from tvm_ext.errors import TvmExtError
from tvm_ext.runtime import static


@pytest.fixture
def tvm_ext_command(capsys, tmp_path, monkeypatch, net):
    """Runs a command line in a folder that holds x.npz, and gives its exit code and output."""
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", **net.feeds)

    def call(line):
        code = app(line.replace("NET", net.path).split(), standalone_mode=False)
        return code or 0, capsys.readouterr().out

    return call


def test_compile_then_run(tvm_ext_command, net):
    assert "net.so and net.h for host, 1 thread." in tvm_ext_command("compile NET --threads 1")[1]
    tvm_ext_command("run net.so --inputs x.npz --outputs y.npz")
    assert_close([np.load("y.npz")[name] for name in ("y", "features")], net.expected)
    assert "Call net_run()" in tvm_ext_command("compile net.so --standalone")[1]
    with pytest.raises(TvmExtError, match="already compiled, so --threads cannot"):
        tvm_ext_command("run net.so --threads 2")
    with pytest.raises(TvmExtError, match="needs the ONNX file"):
        tvm_ext_command("run net.so --compare")


@pytest.mark.parametrize("target", ["host", "cortex-a53"])
@pytest.mark.parametrize("option", ["", "--threads 2"])
def test_an_archive_uses_threads_only_if_asked(tvm_ext_command, target, option):
    tvm_ext_command(f"compile NET --standalone --target {target} {option}")
    assert (b"pthread_create" in Path("net.a").read_bytes()) == bool(option)


def test_awkward_output_names(tvm_ext_command):
    onnx.save(make_model("(float[N] x) => (float[N] file)", "file = Neg(x)"), "neg.onnx")
    np.save("x.npy", np.ones(3, "f"))
    tvm_ext_command("run neg.onnx --shape x:3 --inputs x.npy --outputs y.npz")
    assert np.load("y.npz")["file"].tolist() == [-1, -1, -1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile NET -o NET", "also an input"),
        ("compile NET -o absent/net.so", "no folder"),
        ("run NET --target hexagon-v66", "--emulate or --rpc"),
        ("run NET --inputs x.npz --outputs x.npz", "also an input"),
        ("run NET --inputs absent.npz", "Cannot read absent.npz"),
        ("run NET --inputs NET", r"not a whole \.npz"),
        ("run NET --emulate --rpc board:9090", "Choose one"),
        ("run NET --key pi", "with --rpc"),
    ],
)
def test_bad_command_lines(tvm_ext_command, line, message):
    with pytest.raises(TvmExtError, match=message):
        tvm_ext_command(line)


def test_targets_are_listed(tvm_ext_command):
    assert {"host", "cortex-a72", "hexagon-v66"} <= set(tvm_ext_command("targets")[1].split())


def test_compare_passes(tvm_ext_command):
    code, text = tvm_ext_command("run NET --threads 1 --compare")
    assert (code, "Matches ONNX Runtime" in text) == (0, True)


def test_compare_names_the_layer_and_keeps_outputs(tvm_ext_command, monkeypatch):
    right = static.StaticModel.run

    def wrong_from_the_matmul_on(self, feeds):
        return [out + (out.shape == (1, 5)) for out in right(self, feeds)]

    monkeypatch.setattr(static.StaticModel, "run", wrong_from_the_matmul_on)
    code, text = tvm_ext_command("run NET --threads 1 --compare --outputs y.npz")
    assert (code, "first layer that diverges is MatMul" in text) == (1, True)
    assert np.load("y.npz")["y"].shape == (1, 5)
