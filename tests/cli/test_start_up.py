"""Each command loads only what it needs."""

import subprocess
import sys
from importlib import import_module
from typing import get_type_hints

import pytest

from tvm_ext.cli.arguments import COMMANDS

HEAVY = {"onnx", "onnx_ir", "onnxruntime", "tvm", "tvm_ffi", "matplotlib", "sympy"}
LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print("loaded:", *sys.modules))
from tvm_ext.cli import main
main()
"""


def loaded_by(*words, folder=None):
    line = [sys.executable, "-c", LIST_MODULES, *map(str, words)]
    done = subprocess.run(line, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.partition("loaded:")[2].split())


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_loads_no_library(command):
    loaded = loaded_by(*command.split(), "--help")
    assert "typer" in loaded and not loaded & {*HEAVY, "numpy"}


@pytest.mark.parametrize("line", ["run net.so", "compile net.so --standalone"])
def test_a_saved_model_loads_neither_onnx_nor_tvm(line, net, tmp_path):
    net.compiled(threads=2).save(tmp_path / "net.so")
    loaded = loaded_by(*line.split(), folder=tmp_path)
    assert "numpy" in loaded and not loaded & HEAVY


@pytest.mark.parametrize(("name", "arguments"), COMMANDS.items())
def test_each_command_has_a_module_that_takes_its_arguments(name, arguments):
    hints = get_type_hints(import_module(f"tvm_ext.cli.{name}").main)
    assert list(hints.values()) == [arguments, type(None)]
