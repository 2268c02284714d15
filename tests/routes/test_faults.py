"""A bad index, divisor or length is an error that names its node, on every route."""

import ctypes
import mmap
import os
import shutil
import subprocess

import numpy as np
import pytest

import tvm_ext
from support import assert_close, reference, routes, weights
from support.kernels import described, model_of, shuffle_options
from support.operators import case_of
from tvm_ext import TvmExtError
from tvm_ext.runtime.emulator import emulate
from tvm_ext.runtime.rpc import Board
from tvm_ext.runtime.standalone import save_standalone

X = weights(5, 4)
IMAGE, BOX = weights(2, 3, 6, 6), np.float32([[0, 0, 4, 4]])
# By op: the node, its other inputs, a right `i`, and wrong values for its last element.
CASES = {
    "Gather": ("y = Gather(x, i)", {"x": X}, [-5, 4], [5, -6, 2**32, -(2**63)]),
    "GatherElements": ("y = GatherElements<axis=1>(x, i)", {"x": X}, [[-4, 3]], [4, -5, 2**40]),
    "GatherND": ("y = GatherND(x, i)", {"x": X}, [[4, -4], [0, 0]], [4, -5, 2**62]),
    "ScatterND": ("y = ScatterND(x, i, u)", {"x": X, "u": X[:2]}, [[-5], [4]], [5, -6, 2**33]),
    "ScatterElements": (
        "y = ScatterElements(x, i, u)",
        {"x": X, "u": X[:1]},
        [[0, -5, 4, 1]],
        [5, -6, 2**63 - 1],
    ),
    "MaxUnpool": (
        "y = MaxUnpool<kernel_shape=[2], strides=[2]>(x, i)",
        {"x": weights(1, 1, 2)},
        [[[0, 3]]],
        [4, -1],
    ),
    "Div": ("d = Neg(i) y = Div(x, d)", {"x": np.int64([7, 9])}, [2, -1], [0]),
    "Mod": ("y = Mod(x, i)", {"x": np.int64([7, 9])}, [2, -4], [0]),
    "ReverseSequence": ("y = ReverseSequence(x, i)", {"x": X}, [1, 5, 2, 3], [6, -1, 2**32 + 1]),
    "GRU": (
        "n = Cast<to=6>(i) y = GRU<hidden_size=1>(x, w, r, , n)",
        {"x": weights(3, 2, 1), "w": weights(1, 3, 1), "r": weights(1, 3, 1)},
        [3, 1],
        [4, -1],
    ),
    "RoiAlign": ("y = RoiAlign(x, box, i)", {"x": IMAGE, "box": BOX}, [1], [2, -1, 2**35]),
    "NegativeLogLikelihoodLoss": (
        "y = NegativeLogLikelihoodLoss(x, i)",
        {"x": X},
        [0, 1, 2, 3, 3],
        [4],
    ),
    "RotaryEmbedding": (
        "y = RotaryEmbedding(x, c, c, i)",
        {"x": weights(1, 1, 2, 8), "c": X},
        [[0, 4]],
        [5, -1],
    ),
}


def case(op):
    """The model, right inputs, and a list of wrong ones."""
    body, inputs, right, wrong = CASES[op]
    opset = 23 if op == "RotaryEmbedding" else 18
    model, feeds = model_of(body, {**inputs, "i": np.int64(right)}, opset=opset)
    model.graph.node[-1].name = "the node"
    spoilt = [{**feeds, "i": feeds["i"].copy()} for _ in wrong]
    for each, value in zip(spoilt, wrong):
        each["i"].flat[-1] = value
    return model, feeds, spoilt


def assert_fails_and_recovers(op, run, error=TvmExtError, name="'the node'"):
    model, feeds, spoilt = case(op)
    for each in spoilt:
        with pytest.raises(error, match=f"{op} node {name} has"):
            run(each)
        assert_close(run(feeds), reference(model, feeds))


@pytest.mark.parametrize("op", CASES)
def test_the_error_names_the_node_and_the_model_stays_usable(op, monkeypatch):
    shuffle_options(monkeypatch, 0)
    compiled = tvm_ext.compile(case(op)[0], described(threads=3))
    assert_fails_and_recovers(op, routes.in_process(compiled))


@pytest.mark.parametrize("op", ["Gather", "ScatterND", "Div"])
def test_a_wrong_constant_is_refused_at_once(op):
    body, inputs, *_ = CASES[op]
    model, _ = model_of(body, inputs, i=case(op)[2][0]["i"])
    with pytest.raises(TvmExtError, match=f"{op} node 'y' has"):
        tvm_ext.compile(model)


def test_the_first_fault_is_the_one_reported():
    model, feeds = model_of(
        "q = Div(i, j) y = Gather(x, q)", {"x": X, "i": np.int64([9]), "j": np.int64([1])}
    )
    compiled = tvm_ext.compile(model)
    with pytest.raises(TvmExtError, match="Gather node 'y'"):
        compiled.run(feeds)
    with pytest.raises(TvmExtError, match="Div node 'q'"):
        compiled.run({**feeds, "j": np.int64([0])})


def test_after_saving(tmp_path):
    compiled = tvm_ext.compile(case("ScatterND")[0])
    assert_fails_and_recovers("ScatterND", routes.saved_and_loaded(compiled, tmp_path))


@pytest.mark.skipif(not shutil.which("qemu-hexagon"), reason="needs qemu-user")
@pytest.mark.parametrize("target", ["cortex-a53", "hexagon-v66"])
def test_under_emulation(target):
    compiled = tvm_ext.compile(case("ScatterND")[0], target, threads=1)
    assert_fails_and_recovers("ScatterND", emulate(compiled).run)


def test_on_a_board(serve):
    with Board(serve().address) as board:
        assert_fails_and_recovers("Gather", board.load(tvm_ext.compile(case("Gather")[0])).run)


def test_in_a_plain_build():
    run = routes.plain_build(case("Div")[0], described())
    assert_fails_and_recovers("Div", run, Exception, name="'.*'")


def test_on_the_virtual_machine():
    body = "g = Gather(x, i) n = NonZero(x) f = Cast<to=1>(n) s = ReduceSum(f) y = Add(g, s)"
    model, feeds = model_of(body, {"x": X, "i": np.int64([1])})
    compiled = tvm_ext.compile(model)
    assert compiled.kind == "vm"
    with pytest.raises(TvmExtError, match="Gather node 'g' has an index"):
        compiled.run({**feeds, "i": np.int64([5])})
    assert_close(compiled.run(feeds), reference(model, feeds))


def test_c_gets_a_status(tmp_path):
    model = case("Gather")[0]
    model.graph.node[0].name = '*/ #error "\\\n'
    compiled = tvm_ext.compile(model, threads=1)
    compiled.save(tmp_path / "shared.so")
    save_standalone(compiled, tmp_path / "alone.a")
    assert "Status 1: Gather node" in (tmp_path / "alone.h").read_text()
    (tmp_path / "main.c").write_text("""
    #include "alone.h"
    #include "shared.h"
    int main(void) {
      float x[20] = {0}, y[8];
      int64_t right[] = {0, 4}, wrong[] = {0, 5};
      void* session = tvm_ext_open();
      return !(alone_run(x, wrong, y) == 1 && alone_run(x, right, y) == 0 &&
               tvm_ext_infer(session, (void*[]){x, wrong, y}) == 1 &&
               tvm_ext_infer(session, (void*[]){x, right, y}) == 0);
    }""")
    link = ["cc", "-Wall", "-Werror", "main.c", "alone.a", "./shared.so", "-lm", "-o", "main"]
    subprocess.run(link, cwd=tmp_path, check=True)
    assert subprocess.run(["./main"], cwd=tmp_path).returncode == 0


def between_guard_pages(array, at_the_end):
    """A copy that touches a page which may be neither read nor written, before or after it."""
    pages = -(-array.nbytes // mmap.PAGESIZE) + 2
    block = np.frombuffer(mmap.mmap(-1, pages * mmap.PAGESIZE), np.uint8)
    for page in (0, pages - 1):
        start = ctypes.c_void_p(block.ctypes.data + page * mmap.PAGESIZE)
        assert ctypes.CDLL(None).mprotect(start, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    first = (pages - 1) * mmap.PAGESIZE - array.nbytes if at_the_end else mmap.PAGESIZE
    copy = block[first : first + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def wild(rng, array):
    """The array with a third of its elements far outside any range."""
    if array.dtype.kind == "i":
        limits = np.iinfo(array.dtype)
        values = [limits.min, limits.max, -77, 77, limits.max // 3]
    else:
        values = [np.nan, np.inf, -np.inf, 1e30, -1e30, 3e9, -5e4]
    with np.errstate(all="ignore"):
        others = rng.choice(values, array.shape).astype(array.dtype)
    return np.where(rng.random(array.shape) < 1 / 3, others, array)


INDEXING = (
    *("gather", "gather_nd", "scatter_elements", "scatter_nd", "masks", "running", "top_k"),
    *("unpooling", "grid_sample", "deformable", "boxes", "resize", "variable_recurrence"),
)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TVM_EXT_SEEDS", "2"))))
@pytest.mark.parametrize("name", INDEXING)
def test_no_input_reaches_outside_a_tensor(name, seed):
    """A stray access ends the process. A run on the right inputs then shows the model unharmed."""
    example, rng = case_of(name, seed, np.float32), np.random.default_rng(seed)
    model, feeds = example.model()
    compiled = tvm_ext.compile(model, threads=2)
    call = compiled._open().call
    results = [np.zeros(spec.shape, spec.dtype) for spec in compiled.outputs]
    arena = np.zeros(compiled.arena_bytes, np.uint8)
    for at_the_end in (False, True):
        blocks = [between_guard_pages(each, at_the_end) for each in (compiled.weights, arena)]
        outputs = [between_guard_pages(each, at_the_end) for each in results]
        for given in ([wild(rng, x) for x in feeds.values()], feeds.values()):
            tensors = [between_guard_pages(each, at_the_end) for each in given] + outputs
            pointers = (ctypes.c_void_p * len(tensors))(*(each.ctypes.data for each in tensors))
            status = call(pointers, *(each.ctypes.data for each in blocks))
        assert status == 0
        example.assert_right(outputs)
