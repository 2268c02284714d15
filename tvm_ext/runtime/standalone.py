"""A model as a static library and a C header: no TVM runtime, Python or heap."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import TvmExtError
from ..system.files import PathLike, atomic_output
from ..targets import toolchain
from .base import Model
from .native import headers, symbols
from .native.link import workshop
from .static import StaticModel, require_static


def arena_bytes(model: StaticModel, threads: int = 1) -> int:
    """The size of the one static block: tensors, and the scratch space of fallback ops."""
    return model.arena_bytes + threads * model.code.workspace_bytes


def header_path(library: PathLike) -> Path:
    return Path(library).with_suffix(".h")


def save_standalone(model: Model, path: PathLike, threads: int = 1) -> str:
    """Write the library to `path` and its header beside it. Gives the entry point's name.

    With `threads` above 1 the library has a pool of POSIX threads.
    """
    model = require_static(model, "A standalone library")
    if Path(path).suffix != ".a":
        raise TvmExtError(f"A standalone library is an archive: name it like model.a, not {path}.")
    if not 1 <= threads <= model.code.threads:
        raise TvmExtError(
            f"This model's code can use up to {model.code.threads} of its own threads, not "
            f"{threads}. Compile it again for that many."
        )
    prefix = headers.prefix_of(path)
    parameters = headers.parameters(model)
    signature = f"int {prefix}_run({', '.join(f'{p.c_type} {p.name}' for p in parameters)})"
    tensors = ", ".join(f"(void*){parameter.name}" for parameter in parameters)
    entry = f"{signature} {{\n  void* tensors[] = {{{tensors}}};\n  return run(tensors);\n}}\n"
    declarations = f"""\
/* Static memory inside the library: read-only, and zero-initialised. */
#define {prefix.upper()}_WEIGHT_BYTES {model.code.weight_bytes}
#define {prefix.upper()}_ARENA_BYTES {arena_bytes(model, threads)}

/* Tensors are row-major and may not overlap. There is one arena, so make one call at a time.
 * {headers.RETURNS} */
{signature};"""
    flags = "-lm -pthread" if threads > 1 else "-lm"
    linking = f"Link with the library beside it, and {flags}."
    with built(model, f"{prefix}_run", entry, threads) as (folder, objects):
        archive = toolchain.archive(model.cpu, folder, objects)
        with atomic_output(path) as library, atomic_output(header_path(path)) as header:
            shutil.copyfile(archive, library)
            header.write_text(headers.text(model, prefix, linking, declarations))
    return f"{prefix}_run"


@contextmanager
def built(
    model: StaticModel, name: str, entry: str, threads: int = 1
) -> Iterator[tuple[Path, list[str]]]:
    """A folder with the library's object files, and their names.

    `entry` is C that defines the function `name` by calling `run`.
    """
    with workshop(model.code, threads, "standalone.c") as (folder, objects):
        (folder / "entry.h").write_text(entry)
        model.weights.tofile(folder / "weights.bin")
        objects.append(
            toolchain.compile_object(model.cpu, folder, "standalone.c", threaded=threads > 1)
        )
        contents = [(folder / file).read_bytes() for file in objects]
        for file, data in zip(objects, symbols.with_prefix(contents, f"{name}__", keep=name)):
            (folder / file).write_bytes(data)
        yield folder, objects
