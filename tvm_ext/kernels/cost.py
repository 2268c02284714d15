"""The memory side of the cost model, in cycles. It only has to rank a layer's options."""

from ..targets import Cpu

# Bytes a cycle that one core reads from L2, from a shared cache, and from main memory.
L2_RATE, SHARED_RATE, MEMORY_RATE = 28.0, 16.0, 7.5
CORE_TO_CORE_RATE = 1.5  # for lines that another core has just written
# A model with more weights than this reads them from main memory on every run.
SHARED_CACHE_BYTES = 16 << 20
BARRIER_CYCLES = 1500


def weight_rate(model_bytes: int) -> float:
    return SHARED_RATE if model_bytes <= SHARED_CACHE_BYTES else MEMORY_RATE


def spare_bytes(model_bytes: int) -> int:
    """How much a model's weights may grow for Strassen's few percent."""
    return (64 << 20) + model_bytes // 4


def overlapped(compute: float, memory: float) -> float:
    """Prefetching hides most of the shorter of the two."""
    return max(compute, memory) + 0.3 * min(compute, memory)


def weight_cycles(cpu: Cpu, size: float, rate: float, tasks: int) -> float:
    """For each of a worker's tasks: the first fetches the weights, and the others reread them."""
    return (size / rate + reread(cpu, size, 1) * (tasks - 1)) / tasks


def reread(cpu: Cpu, size: float, times: int) -> float:
    """Cycles to read a block again and again, from the nearest cache that holds it."""
    if size <= cpu.l1_bytes * 0.6:
        return 0.0
    return size * times / (L2_RATE * 4 if size <= cpu.l2_bytes * 0.6 else SHARED_RATE)
