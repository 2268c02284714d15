"""The MODEL of `compile` and `run`, which may be compiled already, and the options for it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ..errors import TvmExtError
from ..runtime.base import Model
from ..runtime.container import is_saved_model
from ..runtime.model import read
from .arguments import CompileArguments, RunArguments
from .options import parse_shapes


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The fields of `CompileOptions` as they were typed. Holding them needs no ONNX or TVM."""

    target: str
    threads: int | None
    shapes: dict[str, tuple[int, ...]]
    batch: int | None
    precision: str
    db: Path | None

    @classmethod
    def of(cls, given: CompileArguments | RunArguments) -> Self:
        return cls(
            target=given.target,
            threads=given.threads,
            shapes=parse_shapes(given.shape),
            batch=given.batch,
            precision=given.precision,
            db=given.db,
        )

    def conflicts(self, model: Model) -> list[str]:
        """The options that were given, and that a model which is already compiled cannot meet."""
        shapes = {spec.name: spec.shape for spec in model.inputs}
        differs = {
            "--target": self.target not in ("host", model.cpu.name),
            "--shape": not self.shapes.items() <= shapes.items(),
            "--threads": self.threads not in (None, model.cpu.threads),
            "--batch": self.batch is not None,
            "--precision": self.precision != "fp32",
            "--db": self.db is not None,
        }
        return [option for option in differs if differs[option]]


def open_model(path: Path, recipe: Recipe, one_thread: bool) -> Model:
    """Compile a model file, or read a compiled one. `one_thread` changes only the default."""
    if is_saved_model(path):
        model = read(path)
        if options := recipe.conflicts(model):
            raise TvmExtError(
                f"{path} is already compiled, so {' and '.join(options)} cannot change it. "
                "Leave that out, or give the original model."
            )
        return model
    from ..compiler.driver import compile  # It needs TVM and ONNX, and a saved model does not.

    if one_thread and recipe.threads is None:
        recipe = replace(recipe, threads=1)
    return compile(path, **vars(recipe))
