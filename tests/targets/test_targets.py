import pytest
import tvm

from tvm_ext.errors import TvmExtError
from tvm_ext.targets import NAMED, machine, resolve

A76 = {"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}


def test_host_uses_only_what_the_machine_has():
    cpu = resolve("host")
    assert cpu.features <= machine.features()
    assert 1 <= cpu.threads <= len(machine.allowed_cpus())
    assert cpu.l1_bytes < cpu.l2_bytes
    assert hash(cpu) == hash(resolve())


@pytest.mark.parametrize("name", [name for name in NAMED if "hexagon" not in name])
def test_named_features_agree_with_llvm(name):
    assert resolve(NAMED[name].tvm_target()).features == NAMED[name].features


@pytest.mark.parametrize(
    "target",
    [
        A76,
        "llvm -mtriple=aarch64-linux-gnu -mcpu=cortex-a76",
        "llvm -device=arm_cpu -mtriple aarch64-linux-gnu --mcpu cortex-a76 -mattr=+neon,-sve",
        '{"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mcpu": "cortex-a76"}',
        tvm.target.Target(A76),
    ],
    ids=["dict", "text", "spaced", "json", "object"],
)
def test_every_spelling_of_a_tvm_target(target):
    cpu = resolve(target)
    assert (cpu.arch, cpu.vector_bytes, cpu.registers) == ("aarch64", 16, 32)
    assert "dotprod" in cpu.features
    assert cpu.l1_bytes == NAMED["cortex-a76"].l1_bytes


def test_tags_and_attributes():
    assert resolve("raspberry-pi/4b-aarch64").threads == 4
    assert resolve("hexagon -mcpu=hexagonv66") == NAMED["hexagon-v66"]
    narrow = resolve("llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512 -mattr=-avx512f")
    assert narrow.vector_bytes == 32
    assert "avx512vl" not in narrow.features


@pytest.mark.parametrize(
    ("target", "threads", "message"),
    [
        ("cortex-a35x", None, "Did you mean 'cortex-a"),
        ("", None, "empty"),
        ("cuda -arch=sm_80", None, "CPUs and DSPs"),
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswel", None, "Did you mean 'haswell'"),
        ("llvm -mtriple=z80-none", None, "cannot generate code"),
        ("llvm haswell", None, "Write it like"),
        ("llvm -mattr=avx2", None, "Write each like"),
        ('{"kind": ', None, "Cannot read"),
        (7, None, "not a int"),
        ("host", 0, "from 1 to"),
        ("hexagon-v66", 2, "one thread"),
    ],
)
def test_bad_targets(target, threads, message):
    with pytest.raises(TvmExtError, match=message):
        resolve(target, threads)
