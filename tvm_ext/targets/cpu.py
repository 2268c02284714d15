"""What kernels and toolchains need to know about a processor."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

KIB = 1024

# The instruction sets that generated code may rely on: LLVM's name, and Linux's in /proc/cpuinfo.
INSTRUCTION_SETS: dict[str, dict[str, str]] = {
    "x86_64": {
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
    "aarch64": {
        "neon": "asimd",
        "fullfp16": "asimdhp",
        "rdm": "asimdrdm",
        "dotprod": "asimddp",
        "i8mm": "i8mm",
        "bf16": "bf16",
        "sve": "sve",
        "sve2": "sve2",
    },
    "arm": {"neon": "neon", "vfp4": "vfpv4"},
}


@dataclass(frozen=True)
class Cpu:
    """A CPU or DSP. Tiles are computed from these figures alone."""

    name: str
    arch: str
    triple: str
    mcpu: str
    mattr: tuple[str, ...]
    features: frozenset[str]
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    threads: int
    float_vectors: bool = True
    pointer_bits: int = 64

    def tvm_target(self) -> dict[str, Any]:
        """The form of target that both TVMs accept."""
        target: dict[str, Any] = {"kind": "llvm", "mtriple": self.triple, "mcpu": self.mcpu}
        if self.mattr:
            target["mattr"] = list(self.mattr)
        if self.triple.endswith("hf"):
            target["mfloat-abi"] = "hard"
        return {**target, "num-cores": self.threads}


def arch_of(triple: str) -> str:
    """One spelling for each architecture, from a triple or from `uname -m`."""
    first = triple.split("-")[0].lower()
    if first in ("arm64", "aarch64"):
        return "aarch64"
    if first.startswith(("arm", "thumb")):
        return "arm"
    return "x86_64" if first == "amd64" else first


def describe(
    name: str,
    triple: str,
    mcpu: str,
    features: Iterable[str],
    *,
    mattr: Iterable[str] = (),
    l1_bytes: int = 32 * KIB,
    l2_bytes: int = 256 * KIB,
    threads: int = 1,
) -> Cpu:
    """A `Cpu` whose vector registers follow from its architecture and instruction sets."""
    arch, features = arch_of(triple), frozenset(features)
    if "hvx" in features:
        vector_bytes, registers = 128, 32
    elif "avx512f" in features:
        vector_bytes, registers = 64, 32
    elif "avx" in features:
        vector_bytes, registers = 32, 16
    else:
        vector_bytes, registers = 16, 32 if arch == "aarch64" else 16
    return Cpu(
        name=name,
        arch=arch,
        triple=triple,
        mcpu=mcpu,
        mattr=tuple(mattr),
        features=features,
        vector_bytes=vector_bytes,
        registers=registers,
        l1_bytes=l1_bytes,
        l2_bytes=l2_bytes,
        threads=threads,
        float_vectors=arch != "hexagon",
        pointer_bits=64 if "64" in arch else 32,
    )
