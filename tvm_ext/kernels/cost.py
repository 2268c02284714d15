"""The memory side of the cost model, in cycles. It only has to rank a layer's options.

A core's own figures are in its instruction set's `Costs`.
"""

from ..targets import Cpu

_USABLE_CACHE = 0.6  # the share that one block can count on, beside everything else
_EXPOSED = 0.3  # the share of the shorter of two activities that prefetching fails to hide
_L2_OVERLAP = 4  # reads from L2 mostly hide behind the arithmetic, and seem this much quicker


def weight_rate(cpu: Cpu, model_bytes: int) -> float:
    """Bytes a cycle at which a model's weights arrive."""
    costs = cpu.isa.costs
    return costs.shared_cache_rate if model_bytes <= costs.shared_cache_bytes else costs.memory_rate


def spare_bytes(model_bytes: int) -> int:
    """How much a model's weights may grow for Strassen's few percent."""
    return (64 << 20) + model_bytes // 4


def overlapped(compute: float, memory: float) -> float:
    """Cycles for arithmetic and for memory traffic that run side by side."""
    return max(compute, memory) + _EXPOSED * min(compute, memory)


def barrier(cpu: Cpu, workers: int) -> int:
    """Cycles to wait for a kernel's other workers."""
    return cpu.isa.costs.barrier_cycles if workers > 1 else 0


def weight_cycles(cpu: Cpu, size: float, rate: float, tasks: int) -> float:
    """Cycles for the weights, in each of a worker's tasks. All but the first reread them."""
    return (size / rate + reread(cpu, size, 1) * (tasks - 1)) / tasks


def reread(cpu: Cpu, size: float, times: int) -> float:
    """Cycles to read a block again and again, from the nearest cache that holds it."""
    costs = cpu.isa.costs
    if size <= cpu.l1_bytes * _USABLE_CACHE:
        return 0.0
    if size <= cpu.l2_bytes * _USABLE_CACHE:
        return size * times / (costs.l2_rate * _L2_OVERLAP)
    return size * times / costs.shared_cache_rate
