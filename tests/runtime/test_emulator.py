import shutil

import numpy as np
import pytest

import tvm_ext
from benchmarks.instructions import count
from benchmarks.models import classifier, quantize, recurrent
from support import assert_close, make_model, weights
from support.hosts import as_module
from support.operators import FAMILIES, assert_all_right, case_of, side_by_side
from tvm_ext.errors import TvmExtError
from tvm_ext.runtime.emulator import emulate, qemu_command
from tvm_ext.targets import resolve

pytest.importorskip("ziglang")
pytestmark = pytest.mark.skipif(not shutil.which("qemu-hexagon"), reason="needs qemu-user")
boards = pytest.mark.parametrize("target", ["cortex-a53", "hexagon-v66"])


def check(case, target, **options):
    compiled = case.compiled(target=target, **options)
    assert_close(emulate(compiled).run(case.feeds), case.expected, 1e-4)
    return compiled


@pytest.mark.parametrize("target", ["cortex-a72", "hexagon-v66", "x86-avx2"])
def test_named_targets(net, target):
    check(net, target)


@boards
def test_mobilenetv3(make_case, target):
    case = make_case(classifier("mobilenetv3_small", offline=True, size=(32, 32)))
    compiled = check(case, target, threads=1)
    assert compiled.arena_bytes <= 1.15 * compiled.peak_live_bytes


@boards
def test_lstm(make_case, target):
    check(make_case(recurrent("LSTM", 16, 1, 9, 6)), target)


@boards
def test_a_modules_op_with_no_kernel(make_case, target):
    body = "m = MatMul(x, w) r = Round(m) y = Neg(r)"
    case = make_case(make_model("(float[40,50] x) => (float[40,30] y)", body, w=weights(50, 30)))
    compiled = tvm_ext.compile(as_module(case.proto), target)
    assert compiled.report.fallbacks
    assert_close(emulate(compiled).run(case.feeds), case.expected)


@boards
def test_every_family_of_ops(target):
    cases = [case_of(name, 1 + number, np.float32) for number, name in enumerate(FAMILIES)]
    model, feeds = side_by_side(cases)
    assert_all_right(cases, emulate(tvm_ext.compile(model, target, threads=1)).run(feeds))


@pytest.mark.parametrize("target", ["cortex-a76", "hexagon-v66"])
def test_dot_product_instructions(make_case, target):
    proto = make_model(
        "(float[1,8,3,3] x) => (float[1,32,1,1] y)", "y = Conv(x, w)", w=weights(32, 8, 3, 3)
    )
    case = make_case(quantize(proto))
    assert_close(emulate(case.compiled(target=target)).run(case.feeds), case.expected, 2 / 127)


def test_instruction_counts_repeat(net):
    compiled = net.compiled(target="cortex-a72")
    (first, outputs), (second, _) = (count(compiled, net.feeds, libc=False) for _ in range(2))
    multiply_adds = 33 * 31 * 17 * 27
    assert multiply_adds / 4 < first == second < 4 * multiply_adds
    assert_close(outputs, net.expected, 1e-4)


def test_a_slow_run_is_stopped(net):
    with pytest.raises(TvmExtError, match="did not finish"):
        emulate(net.compiled(target="cortex-a72"), timeout=1e-9).run(net.feeds)


def test_what_cannot_be_emulated(monkeypatch):
    with pytest.raises(TvmExtError, match="no AVX-512"):
        qemu_command(resolve("x86-avx512"))
    monkeypatch.setenv("PATH", "")
    with pytest.raises(TvmExtError, match="apt install qemu-user"):
        qemu_command(resolve("hexagon-v66"))
