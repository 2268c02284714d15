from dataclasses import replace

import pytest

from tvm_ext import targets
from tvm_ext.dtypes import FLOAT32, INT32, INT64
from tvm_ext.targets import Cpu
from tvm_ext.targets.cpu import describe


@pytest.mark.parametrize(
    ("name", "floats", "integers", "dots"),
    [
        ("x86-avx2", 8, 8, ["wd"]),
        ("x86-avx512", 16, 16, ["512"]),
        ("x86-avx512-vnni", 16, 16, ["512", "512"]),
        ("cortex-a53", 4, 4, []),
        ("cortex-a76", 4, 4, ["v16i8"]),
        ("hexagon-v66", 1, 32, ["128B"]),
    ],
)
def test_lanes_and_dot_products(name, floats, integers, dots):
    cpu = targets.resolve(name)
    assert (cpu.lanes(FLOAT32), cpu.lanes(INT32)) == (floats, integers)
    assert [dot.intrinsic.rpartition(".")[2] for dot in cpu.dots] == dots
    assert Cpu.from_json(cpu.to_json()) == cpu


def test_narrower_vectors_get_the_instructions_of_their_width():
    cpu = replace(targets.resolve("x86-avx512-vnni"), vector_bytes=32)
    assert [dot.intrinsic for dot in cpu.dots] == ["llvm.x86.avx2.pmadd.wd"]


@pytest.mark.parametrize(("arch", "index"), [("riscv64", INT64), ("riscv32", INT32)])
def test_an_unknown_architecture_gets_plain_vectors(arch, index):
    cpu = describe("board", f"{arch}-linux-gnu", "generic", [])
    assert (cpu.arch, cpu.vector_bytes, cpu.dots, cpu.isa.index_type) == (arch, 16, [], index)
