"""`pipeline` and then TVM's own build: its executors, its exported libraries and other targets."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import tvm

import tvm_ext
from support import assert_close, make_model, random_inputs, reference, stored, weights
from support.hosts import aot_runner, arrays_of, as_module, executor_of, stock_build
from tvm_ext import targets
from tvm_ext.compiler import tvm_passes
from tvm_ext.runtime.emulator import emulate
from tvm_ext.system.installed import HAS_RELAY
from tvm_ext.targets import toolchain

relay_only = pytest.mark.skipif(not HAS_RELAY, reason="needs Relay")
PROTO = stored.layers()
FEEDS = random_inputs(PROTO)


def build(module, target="host", **options):
    target = tvm.target.Target(targets.resolve(target).tvm_target())
    return (tvm.relay.build if HAS_RELAY else tvm.compile)(module, target, **options)


def calls_in(module):
    if HAS_RELAY:
        return module["main"].astext(show_meta_data=False).count("tvm_ext.kernel(")
    return module.script().count("cls.tvm_ext_")


@pytest.fixture(scope="module")
def module():
    return tvm_passes.pipeline("host", threads=2)(as_module(PROTO))


def test_a_static_model_is_one_call(module):
    assert calls_in(module) == 1


def test_results_are_those_of_compile_bit_for_bit(module):
    compiled = tvm_ext.compile(as_module(PROTO), threads=2)
    for got, want in zip(stock_build(module, FEEDS), compiled.run(FEEDS), strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("level", [0, 3])
def test_any_opt_level(module, level):
    with tvm.transform.PassContext(opt_level=level):
        assert_close(stock_build(module, FEEDS), reference(PROTO, FEEDS))


def test_a_second_pipeline_and_compile_take_the_module(module):
    again = tvm_passes.pipeline("host", threads=2)(module)
    assert calls_in(again) == 1
    assert_close(stock_build(again, FEEDS), reference(PROTO, FEEDS))
    assert_close(tvm_ext.compile(module).run(FEEDS), reference(PROTO, FEEDS))


def test_a_saved_module_builds(module):
    loaded = tvm.ir.load_json(tvm.ir.save_json(module))
    assert_close(stock_build(loaded, FEEDS), reference(PROTO, FEEDS))


@pytest.mark.parametrize("pool", ["1", "2", "3"])
def test_an_exported_library_needs_only_tvm_with_a_pool_of_any_size(module, tmp_path, pool):
    build(module).export_library(str(tmp_path / "net.so"))
    np.savez(tmp_path / "x.npz", **FEEDS)
    code = f"""
import os, sys; sys.modules["tvm_ext"] = None; os.environ["TVM_NUM_THREADS"] = {pool!r}
import numpy as np, tvm
library, feeds = tvm.runtime.load_module("./net.so"), dict(np.load("x.npz"))
if {HAS_RELAY}:
    from tvm.contrib.graph_executor import GraphModule
    executor = GraphModule(library["default"](tvm.cpu()))
    executor.run(**feeds)
    outputs = [executor.get_output(index) for index in range(2)]
else:
    from tvm.runtime.vm import VirtualMachine
    outputs = VirtualMachine(library, tvm.cpu())["main"](*map(tvm.runtime.tensor, feeds.values()))
np.savez("y.npz", *(output.numpy() for output in outputs))
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert_close(list(np.load(tmp_path / "y.npz").values()), reference(PROTO, FEEDS))


@relay_only
def test_relays_virtual_machine(module):
    executable = tvm.relay.vm.compile(module, targets.resolve().tvm_target())
    result = tvm.runtime.vm.VirtualMachine(executable, tvm.cpu()).run(**FEEDS)
    assert_close(arrays_of(result), reference(PROTO, FEEDS))


@relay_only
@pytest.mark.parametrize("level", [0, 3])
def test_relays_aot_executor(module, tmp_path, level):
    with tvm.transform.PassContext(opt_level=level):
        assert_close(aot_runner(module, tmp_path)(FEEDS), reference(PROTO, FEEDS))


@relay_only
def test_weights_linked_into_the_library(module):
    executor = tvm.relay.backend.Executor("graph", {"link-params": True})
    assert_close(executor_of(build(module, executor=executor))(FEEDS), reference(PROTO, FEEDS))


@pytest.mark.parametrize(
    ("target", "machine"),
    [
        ("cortex-a53", 183),
        ("llvm -mtriple=armv7a-linux-gnueabihf -mcpu=cortex-a7 -num-cores=4", 40),
        ("x86-avx512-vnni", 62),
    ],
)
def test_other_targets_export(target, machine, tmp_path):
    def link(output, objects, **_):
        command = [toolchain._zig(), "ld.lld", "-shared", *objects, "-o", output]
        subprocess.run(command, check=True)

    library = build(tvm_passes.pipeline(target)(as_module(PROTO)), target)
    library.export_library(str(tmp_path / "net.so"), fcompile=link)
    assert (tmp_path / "net.so").read_bytes()[18] == machine
    needed = subprocess.check_output(
        ["readelf", "-W", "--dyn-syms", tmp_path / "net.so"], text=True
    )
    assert not [line for line in needed.splitlines() if "UND" in line and "tvm_ext" in line]


@pytest.mark.parametrize("target", ["cortex-a76", "hexagon-v66"])
def test_the_code_for_other_targets_gives_right_values(target):
    """`compile` treats the module's call like any op of the host's, and gives us a program."""
    if not shutil.which(f"qemu-{targets.resolve(target).arch}"):
        pytest.skip("needs QEMU")
    module = tvm_passes.pipeline(target)(as_module(PROTO))
    assert_close(emulate(tvm_ext.compile(module, target)).run(FEEDS), reference(PROTO, FEEDS))


@relay_only
def test_a_build_for_another_architecture_is_refused(module):
    other = "cortex-a53" if targets.machine.arch() == "x86_64" else "x86-avx2"
    with pytest.raises(Exception, match="the same target"):
        build(module, other)


def test_equal_blocks_around_other_ops_share_their_code():
    blocks = (f"a{i} = MatMul(x{i}, w{i}) x{i + 1} = Round(a{i})" for i in range(3))
    constants = {f"w{i}": weights(20, 20, seed=i) for i in range(3)}
    proto = make_model("(float[3,20] x0) => (float[3,20] x3)", " ".join(blocks), **constants)
    module, feeds = tvm_passes.pipeline("host")(as_module(proto)), random_inputs(proto)
    assert calls_in(module) == 3
    assert_close(stock_build(module, feeds), reference(proto, feeds))


def test_a_concat_of_parts_from_two_calls():
    proto = make_model(
        "(float[1,4,6,6] x) => (float[1,8,6,6] y)",
        """a = Conv(x, w) s = Round(x) t = Conv(s, w) u = Round(t) b = Conv(u, w)
        j = Concat<axis=1>(a, b) y = Conv(j, v)""",
        w=weights(4, 4, 1, 1),
        v=weights(8, 8, 1, 1),
    )
    module, feeds = tvm_passes.pipeline("host")(as_module(proto)), random_inputs(proto)
    assert_close(stock_build(module, feeds), reference(proto, feeds))


def test_scalars_halves_and_repeated_outputs():
    proto = make_model(
        "(float s, float16[5] h) => (float t, float16[5] a, float16[1,5] b)",
        "t = Neg(s) a = Sigmoid(h) b = Unsqueeze(a, zero)",
        zero=np.array([0]),
    )
    module, feeds = tvm_passes.pipeline("llvm")(as_module(proto)), random_inputs(proto)
    assert_close(stock_build(module, feeds), reference(proto, feeds))


def test_two_results_of_one_call_on_either_side_of_a_size_that_depends_on_data():
    proto = make_model(
        "(int32 n) => (float[?] y)",
        """size = Cast<to=1>(n) step = Div(one, size) r = Range(zero, size, one)
        scaled = Mul(r, step) y = Exp(scaled)""",
        zero=np.float32(0),
        one=np.float32(1),
    )
    feeds = {"n": np.array(10, np.int32)}
    assert_close(tvm_ext.compile(proto).run(feeds), reference(proto, feeds))
