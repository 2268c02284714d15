"""The README's examples, as they are written, on a MobileNetV3."""

import re
from pathlib import Path

import onnx
import pytest
import tvm

from benchmarks import models
from support import assert_close, random_inputs, reference
from support.hosts import executor_of, stock_module, stock_runner
from tvm_ext import targets
from tvm_ext.runtime import tvm_pool
from tvm_ext.system.installed import HAS_RELAY

README = Path(__file__).parents[2] / "README.md"
PASSES, COMPILE = re.findall(r"```python\n(.*?)```", README.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def net():
    proto = models.classifier("mobilenetv3_small", offline=True)
    feeds = random_inputs(proto)
    return proto, feeds, reference(proto, feeds)


def assert_right_on_any_pool(run, feeds, expected):
    for threads in (1, 2):
        assert_close(tvm_pool.call(threads, run, feeds), expected, 1e-4)


@pytest.mark.skipif(not HAS_RELAY, reason="written for Relay")
def test_the_passes_and_the_plain_build(net):
    proto, feeds, expected = net
    names = {"mod": stock_module(proto), "target": f"llvm -mcpu={targets.resolve().mcpu}"}
    exec(PASSES, names)
    assert_right_on_any_pool(executor_of(names["lib"]), feeds, expected)
    assert_close(stock_runner(names["seq"](names["mod"]))(feeds), expected, 1e-4)


@pytest.mark.skipif(HAS_RELAY, reason="needs Relax")
def test_the_plain_build_on_relax(net):
    import tvm_ext.relax as ext

    proto, feeds, expected = net
    target = tvm.target.Target(targets.resolve().tvm_target())
    executable = tvm.compile(ext.pipeline(target)(stock_module(proto)), target)
    assert_right_on_any_pool(executor_of(executable), feeds, expected)


def test_compile(net, tmp_path, monkeypatch, capsys):
    proto, feeds, expected = net
    monkeypatch.chdir(tmp_path)
    onnx.save(proto, "net.onnx")
    names = {"x": feeds["input"]}
    exec(COMPILE, names)
    assert_close(names["outputs"], expected, 1e-4)
    assert "SelectKernels" in capsys.readouterr().out
