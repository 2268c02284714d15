"""Joining a model's object files with the C code around them."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from ...targets import Cpu, toolchain

_POOL_SOURCES = "pool.c", "launch.h"


@dataclass
class Code:
    """Object files that define `tvm_ext_run`, and the sizes of all that it is passed."""

    objects: list[bytes]
    input_bytes: list[int]
    output_bytes: list[int]
    weight_bytes: int
    arena_bytes: int
    peak_live_bytes: int
    # The most that a fallback op asks of TVM's workspace hooks.
    workspace_bytes: int
    # The most that our pool may give them. Those of format version 1 need TVM's, and so get one.
    threads: int = 1
    can_fail: bool = False  # whether they define `tvm_ext_status`


def _sizes_header(code: Code, threads: int) -> str:
    sizes = code.input_bytes + code.output_bytes
    macros = {
        "THREADS": threads,
        "CAN_FAIL": int(code.can_fail),
        "INPUTS": len(code.input_bytes),
        "TENSORS": len(sizes),
        "TENSOR_BYTES": "{" + "".join(f"{size}ull, " for size in sizes) + "}",
        "ALL_TENSOR_BYTES": f"{sum(sizes)}ull",
        "WEIGHT_BYTES": f"{code.weight_bytes}ull",
        "ARENA_BYTES": f"{code.arena_bytes}ull",
        "WORKSPACE_BYTES": f"{code.workspace_bytes}ull",
        "SPREAD(t)": "".join(f"(t)[{index}], " for index in range(len(sizes))),
    }
    lines = [f"#define {name} {value}" for name, value in macros.items()]
    lines.append(f"int tvm_ext_run({'void*, ' * len(sizes)}void* weights, void* arena);")
    return "\n".join(lines) + "\n"


def copy_sources(folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).write_bytes(resources.files(__package__).joinpath(name).read_bytes())


@contextmanager
def workshop(code: Code, threads: int, *sources: str) -> Iterator[tuple[Path, list[str]]]:
    """A folder that holds the C sources and the object files, and the names of the latter."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as name:
        folder = Path(name)
        (folder / "sizes.h").write_text(_sizes_header(code, threads))
        copy_sources(folder, "hooks.h", *_POOL_SOURCES, *sources)
        objects = [f"kernels{index}.o" for index in range(len(code.objects))]
        for file, data in zip(objects, code.objects):
            (folder / file).write_bytes(data)
        yield folder, objects


def link_shared(code: Code, cpu: Cpu) -> bytes:
    with workshop(code, code.threads, "shared.c") as (folder, objects):
        return toolchain.link_shared(cpu, folder, ["shared.c", *objects]).read_bytes()


@contextmanager
def thread_pool(cpu: Cpu) -> Iterator[Path]:
    """An object file that gives a library built by TVM our pool in place of TVM's."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as name:
        folder = Path(name)
        copy_sources(folder, *_POOL_SOURCES)
        size = f"-DTHREADS={cpu.threads}"
        yield folder / toolchain.compile_object(cpu, folder, "pool.c", size, threaded=True)
