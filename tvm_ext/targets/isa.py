"""What there is to say about an instruction set. instruction_sets.py says it for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..dtypes import INT64, DType


@dataclass(frozen=True)
class DotInstruction:
    """Multiplies the data by the weights in each 32-bit lane, and sums the lane's products."""

    intrinsic: str  # LLVM's name
    feature: str  # that a processor needs for it
    vector_bytes: int
    data: DType
    weight: DType
    total: DType
    operand: DType  # the element type in which the intrinsic takes data and weights
    accumulates: bool = True  # whether it also takes the running total

    @property
    def depth(self) -> int:
        """Products in a lane."""
        return self.total.bits // self.data.bits


@dataclass(frozen=True)
class Quirks:
    """Weaknesses of LLVM's backend, which kernels steer around."""

    # It takes a narrower vector lane by lane, and gets the shuffles of a wider one wrong.
    whole_registers_only: bool = False
    # Its time grows with the square of a block, so long unrolled formulas take minutes.
    slow_on_long_blocks: bool = False


@dataclass(frozen=True)
class Costs:
    """A core as the cost model sees it. The figures only have to rank a layer's options."""

    # Instructions on whole vectors that start in a cycle, as sustained in a long loop.
    multiplies: float
    loads: float
    multiply_latency: int  # cycles
    # Bytes a cycle that one core reads.
    l2_rate: float
    shared_cache_rate: float
    memory_rate: float
    core_to_core_rate: float  # of lines that another core has just written
    staging_rate: float  # while it pads and converts them
    # A model with more weights than this reads them from main memory on every run.
    shared_cache_bytes: int
    barrier_cycles: int


@dataclass(frozen=True)
class StandIn:
    """The target that TVM writes LLVM IR for, where its own LLVM may lack the real backend."""

    triple: str
    mcpu: str
    flags: tuple[str, ...]  # with which the cross compiler then builds that IR


@dataclass(frozen=True)
class Toolchain:
    """How code is built and emulated."""

    # Zig builds its C library once for each CPU, so a whole architecture shares this one.
    baseline_mcpu: str = "baseline"
    clang_flags: tuple[str, ...] = ()  # "{mcpu}" stands for the processor's name
    stand_in: StandIn | None = None
    tvm_keys: tuple[str, ...] = ()  # by which Relay picks schedules other than its default ones
    has_threads: bool = True
    starts_bare: bool = False  # whether bare.c can start a program with no C library
    qemu_takes_cpu: bool = False


@dataclass(frozen=True)
class InstructionSet:
    """An architecture with one kind of vector unit."""

    name: str
    arch: str
    feature: str | None  # that marks a processor as having it, or None for the baseline
    costs: Costs
    vector_bytes: int = 16
    registers: int = 16
    scalar_registers: int = 20  # for a tile's totals, where floats come one at a time
    float_vectors: bool = True
    fused_multiply_add: str | None = None  # the feature that gives it
    index_type: DType = INT64  # as wide as a pointer
    dots: tuple[DotInstruction, ...] = ()
    # LLVM's call that tells the core that a loop is a wait, and its int32 argument if it has one.
    pause: tuple[str, int | None] = ("llvm.donothing", None)
    # The features that generated code may rely on: LLVM's name, and Linux's in /proc/cpuinfo.
    known_features: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    quirks: Quirks = Quirks()
    toolchain: Toolchain = Toolchain()
