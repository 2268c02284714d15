"""Ctrl-C, and processes that are killed."""

import os
import signal
import subprocess
import sys

import pytest
import tvm

import tvm_ext
from tvm_ext.compiler import cache
from tvm_ext.system.files import atomic_output
from tvm_ext.system.interrupts import interruptible

# The command, with Ctrl-C pressed as the named function starts.
PRESSING = """
import importlib, signal, sys
from tvm_ext import cli
module, name = sys.argv.pop(1).split(":")
function = getattr(module := importlib.import_module(module), name)
def pressing(*arguments, **options):
    signal.raise_signal(signal.SIGINT)
    return function(*arguments, **options)
setattr(module, name, pressing)
cli.main()
"""


@pytest.mark.parametrize(
    "moment",
    ["tvm_ext.kernels.tir.compat:c_function", "tvm_ext.kernels.tir.compat:codegen", "os:fsync"],
)
def test_the_command_exits_130_and_leaves_nothing(net, tmp_path, moment):
    folders = {"TMPDIR": str(tmp_path), "TVM_EXT_CACHE": str(tmp_path)}
    command = [sys.executable, "-c", PRESSING, moment, "compile", net.path, "-o", "net.so"]
    done = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | folders,
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr.strip(), os.listdir(tmp_path)) == (130, b"", [])


def press(*_):
    signal.raise_signal(signal.SIGINT)


def in_a_callback():
    step = tvm.transform.module_pass(lambda module, _: press() or module, opt_level=0)
    step(tvm.IRModule())


def in_a_destructor():
    class Doomed:
        def __del__(self):
            press()

    Doomed()


def in_a_child_too():
    try:
        press()
    except KeyboardInterrupt:
        raise OSError("the compiler died") from None


@pytest.mark.parametrize("work", [press, in_a_callback, in_a_destructor, in_a_child_too])
def test_an_interrupt_is_never_lost_or_disguised(work):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interruptible():
            work()
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)


def test_the_cache_drops_a_killed_compiles_drafts_and_keeps_a_live_ones(net, tmp_path, monkeypatch):
    code = f"""
import os
from tvm_ext.system.files import atomic_output
with atomic_output({str(tmp_path / "killed")!r}) as draft:
    draft.write_text("half")
    os._exit(1)
"""
    subprocess.run([sys.executable, "-c", code])
    (abandoned,) = tmp_path.iterdir()
    monkeypatch.setenv(cache.FOLDER_VARIABLE, str(tmp_path))
    with atomic_output(tmp_path / "live") as draft:
        draft.write_text("whole")
        tvm_ext.compile(net.proto)
    assert not abandoned.exists()
    assert (tmp_path / "live").read_text() == "whole"
