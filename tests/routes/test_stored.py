"""Files in format version 1, as the first release wrote them, still open and give right values."""

import importlib
import lzma
from pathlib import Path

import pytest
import tvm

import tvm_ext
from support import assert_close, random_inputs, reference, stored
from support.hosts import aot_runner, stock_runner
from support.routes import from_archive
from tvm_ext import targets
from tvm_ext.errors import TvmExtError
from tvm_ext.runtime.standalone import save_standalone
from tvm_ext.system.installed import HAS_RELAY, HOST_NAME

x86_only = pytest.mark.skipif(targets.machine.arch() != "x86_64", reason="holds x86 code")


def contents(name):
    return lzma.decompress((Path(__file__).parent / "stored" / f"{name}.xz").read_bytes())


def loaded(name, folder):
    (folder / name).write_bytes(contents(name))
    return tvm_ext.load(folder / name)


def assert_runs(run, proto):
    for seed in range(2):
        feeds = random_inputs(proto, seed)
        assert_close(run(feeds), reference(proto, feeds))


@x86_only
@pytest.mark.parametrize(
    ("name", "make"),
    [("layers.so", stored.layers), (f"filtered-{HOST_NAME}.so", stored.filtered)],
)
def test_a_model_runs_and_can_be_saved_again(name, make, tmp_path):
    model = loaded(name, tmp_path)
    assert model.cpu.threads == 2
    assert_runs(model.run, make())
    model.save(tmp_path / "again.so")
    assert_runs(tvm_ext.load(tmp_path / "again.so").run, make())


@x86_only
def test_a_model_becomes_a_standalone_library_of_one_thread(tmp_path):
    model = loaded("layers.so", tmp_path)
    assert_runs(from_archive(model, tmp_path), stored.layers())
    with pytest.raises(TvmExtError, match="Compile it again"):
        save_standalone(model, tmp_path / "two.a", threads=2)


@pytest.mark.skipif(not HAS_RELAY, reason="a Relay module")
def test_a_relay_module_builds_right(tmp_path):
    importlib.import_module("tvm_ext.relay")  # it registers our operator
    module = tvm.ir.load_json(contents("layers.json").decode())
    assert_runs(stock_runner(module), stored.layers())
    assert_runs(aot_runner(module, tmp_path), stored.layers())
    assert_runs(tvm_ext.compile(module).run, stored.layers())
