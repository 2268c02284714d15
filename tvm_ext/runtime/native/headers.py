"""The C headers of saved models and standalone libraries. Names from a model never become code."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...system.files import PathLike, atomic_output
from ..base import Model
from ..manifest import TensorSpec

_C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "uint8_t",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
_LINK_SHARED = "Link with the shared library beside it."
RETURNS = "It returns 0, or a status listed above, when the outputs mean nothing."
_SESSIONS = f"""\
/* NULL if it cannot read the weights. A session serves one call at a time. */
void* tvm_ext_open(void);
/* The inputs and then the outputs, in the order above. They are row-major and may not overlap.
 * {RETURNS} */
int tvm_ext_infer(void* session, void* const* tensors);
void tvm_ext_close(void* session);"""


_SEED = TensorSpec("the seed of its random ops: give each call another", (1,), np.dtype(np.uint64))


class Parameter(NamedTuple):
    """An input or output, as the C function takes it."""

    c_type: str
    name: str
    spec: TensorSpec


def parameters(model: Model) -> list[Parameter]:
    seeds = [_SEED] if model.manifest.takes_seed else []
    sides = ("input", "const ", [*model.inputs, *seeds]), ("output", "", model.outputs)
    return [
        Parameter(f"{qualifier}{_C_TYPES.get(spec.dtype.name, 'void')}*", f"{side}{index}", spec)
        for side, qualifier, specs in sides
        for index, spec in enumerate(specs)
    ]


def prefix_of(library: PathLike) -> str:
    """A C identifier made of the file's name."""
    prefix = re.sub(r"\W", "_", Path(library).stem.removeprefix("lib"), flags=re.ASCII)
    usable = prefix[:1].isalpha() and not prefix.startswith("tvm_ext")
    return prefix if usable else f"model_{prefix}"


def beside(library: PathLike) -> Path | None:
    """Where a saved model's header goes: net.h, or net.so.h if another file has that name."""
    if Path(library).suffix != ".so":
        return None
    names = Path(library).with_suffix(".h"), Path(f"{library}.h")
    return next((path for path in names if _may_be_replaced(path)), None)


def _may_be_replaced(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _LINK_SHARED.encode() in file.readline()
    except OSError as error:
        return isinstance(error, FileNotFoundError)


def write_beside(model: Model, library: PathLike) -> None:
    if path := beside(library):
        with atomic_output(path) as draft:
            draft.write_text(text(model, prefix_of(library), _LINK_SHARED, _SESSIONS))


def text(model: Model, prefix: str, linking: str, declarations: str) -> str:
    """A whole header. `linking` is a sentence for its first line, on how to link."""
    macro = prefix.upper()
    sizes = "\n".join(
        f'/* "{_as_comment(spec.name)}": {spec.dtype.name} {list(spec.static_shape)} */\n'
        f"#define {macro}_{name.upper()}_ELEMENTS {spec.nbytes // spec.dtype.itemsize}"
        for _, name, spec in parameters(model)
    )
    statuses = "".join(
        f"/* Status {number}: {_as_comment(message)} */\n"
        for number, message in enumerate(model.manifest.faults, 1)
    )
    return f"""\
/* Made by tvm-ext for {_as_comment(model.cpu.name)}. {linking} */
#ifndef {macro}_H_
#define {macro}_H_

#include <stdint.h>

{sizes}
{statuses}
#ifdef __cplusplus
extern "C" {{
#endif

{declarations}

#ifdef __cplusplus
}}
#endif

#endif
"""


def _as_comment(name: str) -> str:
    return re.sub(r"[^\w .,':/\[\]-]", "_", name, flags=re.ASCII)
