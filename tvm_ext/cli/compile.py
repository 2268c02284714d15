"""`tvm-ext compile`"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import TvmExtError
from ..system.files import refuse_overwrite
from .boards import Batch, Database, Precision, ShowReport, Threads
from .options import ModelPath, Shapes, Target, parse_shapes

if TYPE_CHECKING:
    from ..runtime.base import Model


@dataclass(frozen=True)
class Recipe:
    """The options that decide what is compiled. The defaults stand for "not given"."""

    target: str = "host"
    shapes: dict[str, tuple[int, ...]] | None = None
    threads: int | None = None
    batch: int | None = None
    precision: str = "fp32"
    db: Path | None = None

    def compile(self, source: Any) -> "Model":
        from ..compiler.driver import compile

        return compile(source, **vars(self))

    def open(self, path: Path, one_thread: bool = False) -> "Model":
        """Compile a model file, or read a compiled one. `one_thread` changes only the default."""
        from ..runtime.container import is_saved_model
        from ..runtime.model import read

        if not is_saved_model(path):
            return (self.on_one_thread() if one_thread else self).compile(path)
        model = read(path)
        shapes = {spec.name: spec.shape for spec in model.inputs}
        conflicts = {
            "--target": self.target not in ("host", model.cpu.name),
            "--shape": not (self.shapes or {}).items() <= shapes.items(),
            "--threads": self.threads not in (None, model.cpu.threads),
            "--batch": self.batch is not None,
            "--precision": self.precision != "fp32",
            "--db": self.db is not None,
        }
        if given := [option for option, differs in conflicts.items() if differs]:
            raise TvmExtError(
                f"{path} is already compiled, so {' and '.join(given)} cannot change it. "
                "Leave that out, or give the original model."
            )
        return model

    def on_one_thread(self) -> "Recipe":
        return replace(self, threads=1) if self.threads is None else self


def require_writable(output: Path, inputs: list[Path]) -> None:
    """Refuse before the slow work, and not after it."""
    refuse_overwrite(output, inputs)
    if output.is_dir():
        raise TvmExtError(f"Cannot write {output}: it is a folder. Give a file's name.")
    if not output.parent.is_dir():
        raise TvmExtError(f"Cannot write {output}: there is no folder {output.parent}.")


def compile(
    model: ModelPath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="[default: MODEL's name, with .so or .a]"),
    ] = None,
    target: Target = "host",
    shape: Shapes = None,
    threads: Threads = None,
    batch: Batch = None,
    precision: Precision = "fp32",
    db: Database = None,
    standalone: Annotated[
        bool,
        typer.Option("--standalone", help="Write a static library and a C header: no TVM or heap."),
    ] = False,
    report: ShowReport = False,
) -> None:
    """Compile a model into one file, for this machine or another."""
    from ..runtime import standalone as library
    from ..runtime.native import headers
    from ..runtime.static import StaticModel

    output = output or Path(model.stem + (".a" if standalone else ".so"))
    require_writable(output, [model])
    if standalone:
        require_writable(library.header_path(output), [model])
    recipe = Recipe(target, parse_shapes(shape) or None, threads, batch, precision, db)
    compiled = recipe.open(model, one_thread=standalone)
    if report:
        print(compiled.report)
    cpu = compiled.cpu
    if standalone:
        entry = library.save_standalone(compiled, output, threads or 1)
        print(f"Wrote {output} and {library.header_path(output)} for {cpu.name}. Call {entry}().")
    else:
        compiled.save(output)
        header = headers.beside(output) if isinstance(compiled, StaticModel) else None
        files = f"{output} and {header}" if header else output
        print(f"Wrote {files} for {cpu.name}, {cpu.threads} thread{'s' * (cpu.threads > 1)}.")
    if isinstance(compiled, StaticModel):
        scratch = compiled.code.workspace_bytes * (threads or 1) if standalone else 0
        print(
            f"Weights: {compiled.weights.size:,} bytes. Arena: {compiled.arena_bytes + scratch:,} "
            f"bytes, for a peak of {compiled.peak_live_bytes:,} in live tensors"
            + (f" and {scratch:,} of scratch space for fallback ops." if scratch else ".")
        )
    if (count := len(compiled.report.fallbacks)) and not report:
        print(f"Ops left to TVM's own lowering: {count}. --report lists them.")
