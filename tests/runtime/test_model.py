import multiprocessing
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tvm_ext
from support import assert_close, make_model, random_inputs, reference, weights
from tvm_ext.errors import TvmExtError
from tvm_ext.runtime import memory, model
from tvm_ext.targets import machine


@pytest.mark.parametrize("count", [1, 2, 5])
def test_values_at_any_thread_count(net, count):
    assert_close(net.compiled(threads=count).run(net.feeds), net.expected)


def test_outputs_are_fresh_and_inputs_untouched(net):
    compiled, before = net.compiled(threads=1), net.feeds["x"].copy()
    first = compiled.run(net.feeds)
    compiled.run(random_inputs(net.proto, seed=1))
    assert_close(first, net.expected)
    np.testing.assert_array_equal(net.feeds["x"], before)


def shifted(x, offset):
    return np.frombuffer(bytes(offset) + x.tobytes(), x.dtype, offset=offset).reshape(x.shape)


@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
        lambda x: x[..., ::-1].copy()[..., ::-1],
        lambda x: x.astype(">f4"),
        lambda x: shifted(x, 4),
        lambda x: shifted(x, 1),
    ],
    ids=["fortran", "strided", "reversed", "big-endian", "read-only", "misaligned"],
)
def test_any_layout_of_input(net, layout):
    feeds = {name: layout(array) for name, array in net.feeds.items()}
    assert_close(net.compiled(threads=1).run(feeds), net.expected)


def test_scalars_bools_and_empty_tensors():
    proto = make_model(
        "(float x, bool[3] m, float[0,2] e) => (float y, bool[3] n, float[0,2] f)",
        "y = Neg(x) n = Not(m) f = Identity(e)",
    )
    feeds = {"x": np.float32(2), "m": np.array([True, False, True]), "e": np.zeros((0, 2), "f")}
    y, n, f = tvm_ext.compile(proto, threads=1).run(feeds)
    assert (y.shape, y, n.tolist(), f.shape) == ((), -2, [False, True, False], (0, 2))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: {"X": f["x"], "b": f["b"]}, "no input 'X'. Did you mean 'x'"),
        (lambda f: {**f, "extra": f["b"]}, "no input 'extra'"),
        (lambda f: {"x": f["x"]}, "'b' is missing"),
        (lambda f: {**f, "b": f["b"].T}, r"shape \(5, 1\).*\(1, 5\)"),
        (lambda f: {**f, "b": f["b"].astype("f8")}, "is float64.*takes float32"),
        (lambda f: {**f, "b": "text"}, "takes float32"),
        (lambda f: f["x"], "as a dict"),
    ],
)
def test_bad_inputs(net, change, message):
    with pytest.raises(TvmExtError, match=message):
        net.compiled(threads=1).run(change(net.feeds))


def test_threads_share_models(net):
    samples = [random_inputs(net.proto, seed) for seed in range(4)]
    models = [net.compiled(threads=1), net.compiled(threads=2)]

    def check(feeds):
        expected = reference(net.proto, feeds)
        for compiled in models * 10:
            assert_close(compiled.run(feeds), expected)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, samples))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_runs(net):
    def check():
        assert_close(net.compiled(threads=2).run(net.feeds), net.expected)

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize(("size", "alignment"), [(0, 1), (5, 128), (3 << 20, 2 << 20)])
def test_memory_is_aligned(size, alignment):
    block = memory.allocate(size)
    assert (block.size, block.ctypes.data % alignment, block.any()) == (size, 0, False)


@pytest.fixture
def saved(net, tmp_path):
    net.compiled(threads=1).save(path := tmp_path / "net.so")
    return path


@pytest.mark.parametrize("count", [1, 2])
def test_save_and_load(net, tmp_path, count):
    original = net.compiled(threads=count)
    original.save(path := tmp_path / "net.so")
    loaded = tvm_ext.load(path)
    loaded.save(path)
    again = tvm_ext.load(path)
    path.write_bytes(b"replaced")
    assert_close(again.run(net.feeds), net.expected)
    assert (again.cpu, again.inputs, again.report) == (
        original.cpu,
        original.inputs,
        original.report,
    )


def test_a_saved_model_needs_no_tvm_or_onnx(net, tmp_path):
    net.compiled(threads=2).save(saved := tmp_path / "net.so")
    code = f"""
import sys; sys.modules["tvm"] = sys.modules["onnx"] = None
import numpy, tvm_ext
model = tvm_ext.load({str(saved)!r})
print(model.run({{s.name: numpy.zeros(s.shape, s.dtype) for s in model.inputs}})[0].tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{[[0.0] * 5]}\n"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not a whole compiled model"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:900] + bytes([data[900] ^ 1]) + data[901:], "damaged"),
        (lambda data: data[:-12] + struct.pack("<I", 99) + data[-8:], "version 99"),
    ],
)
def test_bad_files(saved, damage, message):
    saved.write_bytes(damage(saved.read_bytes()))
    with pytest.raises(TvmExtError, match=message):
        tvm_ext.load(saved)


def test_missing_file_and_folder(net, tmp_path):
    with pytest.raises(TvmExtError, match="Cannot read"):
        tvm_ext.load(tmp_path / "absent.so")
    with pytest.raises(TvmExtError, match="Cannot write"):
        net.compiled(threads=1).save(tmp_path / "absent" / "net.so")


def test_another_cpu_is_refused(net, saved, monkeypatch):
    cpu = net.compiled(threads=1).cpu
    lost = max(cpu.features)
    monkeypatch.setattr(machine, "features", lambda: cpu.features - {lost} | {"other"})
    with pytest.raises(TvmExtError, match=f"lacks {lost}"):
        tvm_ext.load(saved)
    monkeypatch.setattr(machine, "arch", lambda: "riscv64")
    with pytest.raises(TvmExtError, match=r"is riscv64.*--emulate or --rpc"):
        model.read(saved).run(net.feeds)


@pytest.mark.parametrize(
    ("size", "target", "message"),
    [
        (100_000, "host", "'x' would have shape .* the limit for one tensor"),
        (20_000, "host", "'c' would have shape"),
        (8_000, "hexagon-v66", "the limit for hexagon-v66 is 2 GiB"),
        (11_000, "host", "intermediate tensors .* 32 GiB"),
    ],
)
def test_memory_has_a_limit(size, target, message):
    others = " ".join(f"m{i} = Conv<pads=[1,1,1,1]>(c, k{i})" for i in range(4))
    proto = make_model(
        "(float[1,1,h,w] x) => (float[1,16,h,w] y)",
        f"c = Conv(x, v) {others} a = Mul(m0, m1) b = Mul(m2, m3) s = Softmax<axis=2>(a) "
        "t = Softmax<axis=2>(b) u = Sum(m0, m1, m2, m3) y = Sum(s, t, u)",
        v=weights(16, 1, 1, 1),
        **{f"k{i}": weights(16, 16, 3, 3, seed=i) for i in range(4)},
    )
    with pytest.raises(TvmExtError, match=message):
        tvm_ext.compile(proto, target, shapes={"x": (1, 1, size, size)})


def test_a_batch_past_the_limit_is_refused_before_it_is_verified():
    proto = make_model("(float[1,8] x) => (float[1,8] y)", "y = Relu(x)")
    with pytest.raises(TvmExtError, match="the limit for one tensor"):
        tvm_ext.compile(proto, batch=10**11)
