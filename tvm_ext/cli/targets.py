"""`tvm-ext targets`"""

from rich import print as show
from rich.table import Table

from ..errors import TvmExtError
from ..targets import CATALOGUE, resolve
from ..targets.cpu import KIB
from .arguments import TargetsArguments

# The features that decide which kernels a processor gets.
_SHOWN = (
    "avx2",
    "avxvnni",
    "avx512f",
    "avx512vnni",
    "avx512bf16",
    "neon",
    "dotprod",
    "bf16",
    "hvx",
)


def main(_: TargetsArguments) -> None:
    rows = [(resolve(cpu.name), hardware) for cpu, hardware in CATALOGUE]
    note = "Any TVM target for a CPU works too, such as 'llvm -mcpu=znver4'."
    try:
        rows.insert(0, (resolve("host"), f"This machine ({resolve('host').mcpu})"))
    except TvmExtError as error:
        note = f"The target 'host' is not available. {error}"
    table = Table(box=None, pad_edge=False)
    for title in ("Target", "Vectors", "L1/L2 KiB", "Threads"):
        table.add_column(title, no_wrap=True)
    table.add_column("Instructions")
    table.add_column("Hardware")
    for cpu, hardware in rows:
        table.add_row(
            cpu.name,
            f"{cpu.registers} x {cpu.vector_bytes} B",
            f"{cpu.l1_bytes // KIB}/{cpu.l2_bytes // KIB}",
            str(cpu.threads),
            " ".join(name for name in _SHOWN if name in cpu.features),
            hardware,
        )
    show(table)
    print(note)
