"""One description for each instruction set."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

from ..dtypes import BFLOAT16, FLOAT32, INT8, INT16, INT32, INT64, UINT8
from .isa import Costs, DotInstruction, InstructionSet, Quirks, StandIn, Toolchain

# Fitted on a Zen 3. No other core has been fitted, so the others borrow them.
ZEN_3 = Costs(
    multiplies=2,
    loads=1.8,
    multiply_latency=4,
    l2_rate=28.0,
    shared_cache_rate=16.0,
    memory_rate=7.5,
    core_to_core_rate=1.5,
    staging_rate=12.0,
    shared_cache_bytes=16 << 20,
    barrier_cycles=1500,
)

_bytes = partial(DotInstruction, data=UINT8, weight=INT8, total=INT32, operand=INT32)
_bfloats = partial(DotInstruction, data=BFLOAT16, weight=BFLOAT16, total=FLOAT32, operand=BFLOAT16)
# x86's own byte multiply saturates at 16 bits, so without VNNI the data are widened for this one.
_pairs = partial(
    DotInstruction, data=INT16, weight=INT16, total=INT32, operand=INT16, accumulates=False
)

# Every width is listed, as a description may ask for narrower vectors than the processor has.
_X86_DOTS = (
    _bytes("llvm.x86.avx512.vpdpbusd.128", "avxvnni", 16),
    _bytes("llvm.x86.avx512.vpdpbusd.256", "avxvnni", 32),
    _bytes("llvm.x86.avx512.vpdpbusd.512", "avx512vnni", 64),
    _pairs("llvm.x86.sse2.pmadd.wd", "sse2", 16),
    _pairs("llvm.x86.avx2.pmadd.wd", "avx2", 32),
    _pairs("llvm.x86.avx512.pmaddw.d.512", "avx512bw", 64),
    _bfloats("llvm.x86.avx512bf16.dpbf16ps.128", "avx512bf16", 16),
    _bfloats("llvm.x86.avx512bf16.dpbf16ps.256", "avx512bf16", 32),
    _bfloats("llvm.x86.avx512bf16.dpbf16ps.512", "avx512bf16", 64),
)

SSE = InstructionSet(
    name="SSE",
    arch="x86_64",
    feature=None,
    costs=ZEN_3,
    fused_multiply_add="fma",
    dots=_X86_DOTS,
    pause=("llvm.x86.sse2.pause", None),
    known_features={
        "sse2": "sse2",
        "ssse3": "ssse3",
        "sse4.1": "sse4_1",
        "sse4.2": "sse4_2",
        "sse4a": "sse4a",
        "avx": "avx",
        "avx2": "avx2",
        "fma": "fma",
        "f16c": "f16c",
        "bmi": "bmi1",
        "bmi2": "bmi2",
        "gfni": "gfni",
        "avxvnni": "avx_vnni",
        "avx512f": "avx512f",
        "avx512bw": "avx512bw",
        "avx512cd": "avx512cd",
        "avx512dq": "avx512dq",
        "avx512vl": "avx512vl",
        "avx512vbmi": "avx512vbmi",
        "avx512vbmi2": "avx512_vbmi2",
        "avx512vnni": "avx512_vnni",
        "avx512bf16": "avx512_bf16",
        "avx512fp16": "avx512_fp16",
    },
    toolchain=Toolchain(qemu_takes_cpu=True),
)
AVX = replace(SSE, name="AVX", feature="avx", vector_bytes=32)
AVX512 = replace(SSE, name="AVX-512", feature="avx512f", vector_bytes=64, registers=32)

NEON = InstructionSet(
    name="NEON",
    arch="aarch64",
    feature=None,
    costs=ZEN_3,
    registers=32,
    fused_multiply_add="neon",
    dots=(
        _bytes("llvm.aarch64.neon.sdot.v4i32.v16i8", "dotprod", 16, data=INT8, operand=INT8),
        _bfloats("llvm.aarch64.neon.bfdot.v4f32.v8bf16", "bf16", 16),
    ),
    pause=("llvm.aarch64.hint", 1),
    known_features={
        "neon": "asimd",
        "fullfp16": "asimdhp",
        "rdm": "asimdrdm",
        "dotprod": "asimddp",
        "i8mm": "i8mm",
        "bf16": "bf16",
        "sve": "sve",
        "sve2": "sve2",
    },
    toolchain=Toolchain(tvm_keys=("arm_cpu", "cpu"), starts_bare=True, qemu_takes_cpu=True),
)

NEON_32 = InstructionSet(
    name="32-bit NEON",
    arch="arm",
    feature=None,
    costs=ZEN_3,
    index_type=INT32,
    pause=("llvm.arm.hint", 1),
    known_features={"neon": "neon", "vfp4": "vfpv4"},
    toolchain=Toolchain(tvm_keys=("arm_cpu", "cpu"), qemu_takes_cpu=True),
)

_HEXAGON_OPTIONS = (
    # It would turn loops into calls to the Hexagon SDK's runtime library.
    "-disable-memmove-idiom",
    # Scalar clean-ups whose time grows with the square of a block, and unrolled tiles are long.
    "-hexagon-insert=false",
    "-hexagon-bit=false",
    "-hexagon-mux=false",
    "-hexagon-cext=false",
    "-hexagon-loop-resched=false",
    "-hexagon-opt-spill=false",
    "-rdf-opt=false",
    "-disable-hexagon-amodeopt",
    "-enable-pipeliner=false",
)
HVX = InstructionSet(
    name="HVX",
    arch="hexagon",
    feature=None,
    costs=ZEN_3,
    vector_bytes=128,
    registers=32,
    float_vectors=False,
    index_type=INT32,
    dots=(_bytes("llvm.hexagon.V6.vrmpybusv.acc.128B", "hvx", 128),),
    quirks=Quirks(whole_registers_only=True, slow_on_long_blocks=True),
    toolchain=Toolchain(
        baseline_mcpu="hexagonv66",
        clang_flags=("-mcpu={mcpu}", "-mhvx", "-mhvx-length=128b"),
        # 32-bit ARM lays out every type that kernels use as Hexagon does.
        stand_in=StandIn(
            triple="armv7a-unknown-linux-gnueabi",
            mcpu="cortex-a7",
            flags=(
                "-Wno-override-module",
                "-ffp-contract=fast",
                *(word for option in _HEXAGON_OPTIONS for word in ("-mllvm", option)),
            ),
        ),
        has_threads=False,
        starts_bare=True,
    ),
)

_WIDEST_FIRST = (AVX512, AVX, SSE, NEON, NEON_32, HVX)


def instruction_set(arch: str, features: Collection[str] = ()) -> InstructionSet:
    """The best that a processor has. One that we know nothing of gets 16 vectors of 16 bytes."""
    for each in _WIDEST_FIRST:
        if each.arch == arch and (each.feature is None or each.feature in features):
            return each
    index_type = INT64 if "64" in arch else INT32
    return InstructionSet(name=arch, arch=arch, feature=None, costs=ZEN_3, index_type=index_type)
