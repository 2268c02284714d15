"""Profiles as files, the checker, and `tvm-ext check`."""

import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from support import make_model, weights
from tvm_ext import profiles
from tvm_ext.cli import main
from tvm_ext.errors import TvmExtError
from tvm_ext.formats import onnx_file
from tvm_ext.passes.legalize import REPAIRS
from tvm_ext.profiles import Budget, Limit, Profile
from tvm_ext.profiles.facts import FACTS

SAME = "(float[1,4,16,16] x) => (float[1,4,16,16] y)"
MINE = 'format = 1\n[[limit]]\nname = "a"\nops = ["Softmax"]\nrequire = { axes = -1 }\n'


def check(body, profile, signature=SAME, **constants):
    return profiles.check(onnx_file.load(make_model(signature, body, **constants)).graph, profile)


@pytest.mark.parametrize("name", profiles.BUILT_IN)
def test_every_entry_says_where_it_comes_from(name):
    profile = profiles.load(name)
    for entry in (*profile.limits, *profile.quirks, *profile.budgets):
        assert entry.sdk and entry.source
        assert entry.tested == (name == "qnn")


def test_the_manual_lists_every_fact_and_repair():
    manual = (Path(__file__).parents[2] / "docs" / "profile-format.md").read_text(encoding="utf-8")
    assert [name for name in (*FACTS, *REPAIRS) if f"`{name}`" not in manual] == []


@pytest.mark.parametrize("encoding, newline", [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_file_is_a_profile(tmp_path, encoding, newline):
    path = tmp_path / "mine.toml"
    path.write_text(MINE, encoding=encoding, newline=newline)
    assert check("y = Softmax(x)", path).ok
    (problem,) = check("y = Softmax<axis=1>(x)", path).problems
    assert (problem.limit, problem.message) == ("a", "axes is -3, and must be -1")


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("Softmax", "SoftMax", "Did you mean 'Softmax'"),
        ("Softmax", "nn.softmax", "Did you mean 'Softmax'"),
        ("require", "requires", "Did you mean 'require'"),
        ("axes", "axees", "Did you mean 'axes'"),
        ("[[limit]]", "[[limits]]", "Did you mean 'limit'"),
        ("[[limit]]", "[limit]", "double brackets"),
        ("-1", "{ mx = 2 }", "Did you mean 'max'"),
        ("-1", '"-1"', "takes a whole number"),
        ("-1", "[]", "give axes a value"),
        ("axes = -1", 'dtype = "flaot32"', "Did you mean 'float32'"),
        ('name = "a"', 'name = "a"\neffect = "falback"', "Did you mean 'fallback'"),
        ('name = "a"', 'name = "a"\nenabled = "false"', "true or false"),
        ('name = "a"', 'name = "a"\nsocs = ["x"]', "no SoC 'x'"),
        ('name = "a"', "", "needs a name"),
        ("format = 1", "format = 2", "Upgrade"),
        ("format = 1", "", "format = 1"),
        ("format = 1", "format = 1\nbits = 0", "above 0"),
        ("ops =", "ops", "not valid TOML.*line 4"),
        (MINE, "format = 1", "no entries"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    path = tmp_path / "mine.toml"
    path.write_text(MINE.replace(old, new))
    with pytest.raises(TvmExtError, match=f"mine.toml.*{message}"):
        profiles.load(path)


@pytest.mark.parametrize(
    "name, message",
    [("tdil", "Did you mean 'tidl'"), ("tidl:am62", "'am62a'"), ("no/such.toml", "no profile at")],
)
def test_an_unknown_name_is_refused(name, message):
    with pytest.raises(TvmExtError, match=message):
        profiles.load(name)


def test_a_limit_can_hold_on_one_soc():
    conv = "y = Conv<strides=[3,3]>(x, w)"
    given = {"signature": "(float[1,4,9,9] x) => (float[1,4,3,3] y)", "w": weights(4, 4, 3, 3)}
    assert check(conv, "tidl:J721E", **given).ok
    assert [p.limit for p in check(conv, "tidl:am62a", **given).problems] == ["conv-stride-3"]


def test_fallbacks_split_the_graph():
    findings = check("a = Relu(x) b = Round(a) c = Ceil(b) d = Tanh(a) y = Add(c, d)", "tidl")
    assert [(part.on_cpu, part.op_types) for part in findings.parts] == [
        (False, ["Relu", "Tanh"]),
        (True, ["Round", "Ceil"]),
        (False, ["Add"]),
    ]
    assert (findings.subgraphs, findings.ok, findings.runs) == (2, False, True)


def test_too_many_subgraphs_are_an_error():
    steps = " ".join(f"r{n} = Round(t{n}) t{n + 1} = Tanh(r{n})" for n in range(16))
    findings = check(f"t0 = Relu(x) {steps} y = Relu(t16)", "tidl")
    assert findings.subgraphs == 17 and not findings.runs


def test_the_peak_names_its_tensors_and_counts_views_once():
    body = "a = Relu(x) v = Reshape(a, s) b = Concat<axis=1>(v, v) c = Conv(b, w) y = Add(c, a)"
    constants = {"s": np.array([1, 4, 16, 16]), "w": weights(4, 8, 1, 1)}
    tight = Profile("mine", budgets=[Budget(name="soc", activation_mib=0.003, layers=4)], bits=8)
    findings = check(body, tight, **constants)
    assert findings.memory.live_bytes == [2048, 1024, 3072, 4096, 3072]
    assert findings.memory.peak_tensors == {"b": 2048, "a": 1024, "c": 1024}
    assert findings.memory.weight_bytes == 32 + 32
    assert [p.message.split()[2] for p in findings.problems] == ["layers,", "MiB"]
    assert check(body, replace(tight, bits=16), **constants).memory.peak_bytes == 8192


def test_a_slow_layer_is_reported_and_passes():
    findings = check("y = Relu(x)", Profile("mine", [Limit(name="a", ops="Relu", effect="slow")]))
    assert findings.ok and len(findings.problems) == 1


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def command(body, *options, name="node"):
        model = make_model(SAME, body)
        model.graph.node[0].name = name
        onnx.save(model, tmp_path / "m.onnx")
        monkeypatch.setattr(sys, "argv", ["tvm-ext", "check", str(tmp_path / "m.onnx"), *options])
        with pytest.raises(SystemExit) as stop:
            main()
        printed = capsys.readouterr()
        return stop.value.code, printed.out + printed.err

    return command


def test_the_exit_status_gates(run):
    assert run("y = Relu(x)", "--profile", "tidl")[0] == 0
    status, text = run("y = Softmax<axis=1>(x)", "--profile", "tidl")
    assert status == 1 and "softmax-axis" in text and "repairs them all" in text
    status, text = run("y = Round(x)", "--profile", "tidl", "--allow-fallback")
    assert status == 0 and "would leave 1: unsupported-op" in text
    assert run("y = HardSwish(x)", "--profile", "snpe", "--allow-fallback")[0] == 1
    status, text = run("y = Relu(x)", "--profile", "tidl", "--soc", "tda4mv")
    assert status == 2 and "Did you mean" in text


def test_json_and_plot(run, tmp_path):
    options = "--profile", "qnn", "--json", "--plot", str(tmp_path / "m.png")
    status, text = run("y = Softsign(x)", *options, name=r"$\nonsense$")
    report = json.loads(text)
    assert (status, report["format"], report["ok"]) == (1, 1, False)
    assert report["problems"][0]["op_type"] == "Softsign" and report["after_optimize"]["ok"]
    assert report["memory"]["peak_bytes"] == 2 * 2 * 1024
    assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")


def test_a_name_cannot_drive_the_terminal(run):
    assert "\x1b" not in run("y = Round(x)", "--profile", "tidl", name="\x1b[2J")[1]


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_a_norm_works_along_every_axis_from_its_own(op):
    model = make_model(SAME, f"y = {op}<axis=2>(x, scale)", 23, scale=weights(16, 16))
    assert FACTS["axes"](onnx_file.load(model).graph[0]) == (-2, -1)
