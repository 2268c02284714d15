"""A model as a static library and a C header: no TVM runtime, Python or heap."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import TvmExtError
from ..files import PathLike, atomic_output
from ..targets import toolchain
from . import symbols
from .link import workshop
from .model import Model, TensorSpec
from .static import StaticModel, require_static

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def arena_bytes(model: StaticModel) -> int:
    """The size of the one static block: tensors, and the scratch space of fallback ops."""
    return model.arena_bytes + model.code.workspace_bytes


def header_path(library: PathLike) -> Path:
    return Path(library).with_suffix(".h")


def save_standalone(model: Model, path: PathLike) -> str:
    """Write the library to `path` and its header beside it. Gives the entry point's name."""
    model = require_static(model, "A standalone library")
    if Path(path).suffix != ".a":
        raise TvmExtError(f"A standalone library is an archive: name it like model.a, not {path}.")
    prefix = re.sub(r"\W", "_", Path(path).stem.removeprefix("lib"), flags=re.ASCII)
    if not prefix[:1].isalpha() or prefix.startswith("tvm_ext"):
        prefix = f"model_{prefix}"
    parameters = _parameters(model)
    signature = (
        f"void {prefix}_run({', '.join(f'{c_type} {name}' for c_type, name, _ in parameters)})"
    )
    tensors = ", ".join(f"(void*){name}" for _, name, _ in parameters)
    entry = f"{signature} {{\n  void* tensors[] = {{{tensors}}};\n  run(tensors);\n}}\n"
    with built(model, f"{prefix}_run", entry) as (folder, objects):
        archive = toolchain.archive(model.cpu, folder, objects)
        with atomic_output(path) as library, atomic_output(header_path(path)) as header:
            shutil.copyfile(archive, library)
            header.write_text(_header(model, prefix, signature))
    return f"{prefix}_run"


@contextmanager
def built(model: StaticModel, name: str, entry: str) -> Iterator[tuple[Path, list[str]]]:
    """A folder with the library's object files, and their names.

    `entry` is C that defines the function `name` by calling `run`.
    """
    with workshop(model.code, "standalone.c") as (folder, objects):
        (folder / "entry.h").write_text(entry)
        model.weights.tofile(folder / "weights.bin")
        objects.append(toolchain.compile_object(model.cpu, folder, "standalone.c"))
        contents = [(folder / file).read_bytes() for file in objects]
        for file, data in zip(objects, symbols.with_prefix(contents, f"{name}__", keep=name)):
            (folder / file).write_bytes(data)
        yield folder, objects


def _parameters(model: Model) -> list[tuple[str, str, TensorSpec]]:
    """The C type and name of each tensor. Names from the model never become code."""
    return [
        (f"{qualifier}{_C_TYPES.get(spec.dtype.name, 'void')}*", f"{side}{index}", spec)
        for side, qualifier, specs in (
            ("input", "const ", model.inputs),
            ("output", "", model.outputs),
        )
        for index, spec in enumerate(specs)
    ]


def _as_comment(text: str) -> str:
    return re.sub(r"[^\w .:/-]", "_", text, flags=re.ASCII)


def _header(model: StaticModel, prefix: str, signature: str) -> str:
    macro = prefix.upper()
    sizes = "\n".join(
        f'/* "{_as_comment(spec.name)}": {spec.dtype.name} {list(spec.shape)} */\n'
        f"#define {macro}_{name.upper()}_ELEMENTS {spec.nbytes // spec.dtype.itemsize}"
        for _, name, spec in _parameters(model)
    )
    return f"""\
/* Made by tvm-ext for {_as_comment(model.cpu.name)}. Link with the library beside it, and -lm. */
#ifndef {macro}_H_
#define {macro}_H_

#include <stdint.h>

{sizes}

/* Static memory inside the library: read-only, and zero-initialised. */
#define {macro}_WEIGHT_BYTES {model.code.weight_bytes}
#define {macro}_ARENA_BYTES {arena_bytes(model)}

#ifdef __cplusplus
extern "C"
#endif
/* Tensors are row-major and may not overlap. There is one arena, so make one call at a time. */
{signature};

#endif
"""
