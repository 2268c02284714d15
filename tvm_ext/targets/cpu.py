"""What kernels and toolchains need to know about a processor."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

from ..dtypes import DType
from .instruction_sets import instruction_set
from .isa import DotInstruction, InstructionSet

KIB = 1024
_NARROWEST_LANE_BYTES = 4

TvmTarget = dict[str, str | int | list[str]]


class CpuJson(TypedDict):
    """A `Cpu` as saved models hold it."""

    name: str
    arch: str
    triple: str
    mcpu: str
    mattr: list[str]
    features: list[str]
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    threads: int


@dataclass(frozen=True)
class Cpu:
    """A CPU or DSP. Kernels and their tiles follow from this description alone."""

    name: str
    isa: InstructionSet
    triple: str
    mcpu: str
    mattr: tuple[str, ...]
    features: frozenset[str]
    vector_bytes: int
    registers: int
    l1_bytes: int
    l2_bytes: int
    threads: int

    @property
    def arch(self) -> str:
        return self.isa.arch

    @property
    def dots(self) -> list[DotInstruction]:
        """Those of its instruction set that this processor has, at its width."""
        return [
            dot
            for dot in self.isa.dots
            if dot.feature in self.features and dot.vector_bytes == self.vector_bytes
        ]

    @property
    def fuses_multiply_add(self) -> bool:
        return self.isa.fused_multiply_add in self.features

    def lanes(self, dtype: DType) -> int:
        """Elements that one instruction computes. A narrower type is computed in 32-bit lanes."""
        lane_bytes = max(dtype.size, _NARROWEST_LANE_BYTES)
        if not self.isa.float_vectors and (dtype.is_float or lane_bytes > _NARROWEST_LANE_BYTES):
            return 1
        return self.vector_bytes // lane_bytes

    def tvm_target(self) -> TvmTarget:
        """The form of target that both TVMs accept."""
        target: TvmTarget = {"kind": "llvm", "mtriple": self.triple, "mcpu": self.mcpu}
        if self.mattr:
            target["mattr"] = list(self.mattr)
        if self.triple.endswith("hf"):
            target["mfloat-abi"] = "hard"
        return {**target, "num-cores": self.threads}

    def to_json(self) -> CpuJson:
        return CpuJson(
            arch=self.arch,
            name=self.name,
            triple=self.triple,
            mcpu=self.mcpu,
            mattr=list(self.mattr),
            features=sorted(self.features),
            vector_bytes=self.vector_bytes,
            registers=self.registers,
            l1_bytes=self.l1_bytes,
            l2_bytes=self.l2_bytes,
            threads=self.threads,
        )

    @staticmethod
    def from_json(saved: CpuJson) -> "Cpu":
        return Cpu(
            isa=instruction_set(saved["arch"], saved["features"]),
            name=saved["name"],
            triple=saved["triple"],
            mcpu=saved["mcpu"],
            mattr=tuple(saved["mattr"]),
            features=frozenset(saved["features"]),
            vector_bytes=saved["vector_bytes"],
            registers=saved["registers"],
            l1_bytes=saved["l1_bytes"],
            l2_bytes=saved["l2_bytes"],
            threads=saved["threads"],
        )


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
    """A `Cpu` whose vector registers follow from its architecture and features."""
    features = frozenset(features)
    isa = instruction_set(arch_of(triple), features)
    return Cpu(
        name=name,
        isa=isa,
        triple=triple,
        mcpu=mcpu,
        mattr=tuple(mattr),
        features=features,
        vector_bytes=isa.vector_bytes,
        registers=isa.registers,
        l1_bytes=l1_bytes,
        l2_bytes=l2_bytes,
        threads=threads,
    )
