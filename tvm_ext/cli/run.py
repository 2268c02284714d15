"""`tvm-ext run`"""

import sys
import zipfile
import zlib
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import TvmExtError
from ..system.files import atomic_output
from .boards import Batch, Database, Precision, Rpc, RpcKey, ShowReport, Threads, Timeout
from .compile import Recipe, require_writable
from .options import ModelPath, Shapes, Target, parse_shapes

if TYPE_CHECKING:
    from ..runtime.base import Model


def run(
    model: ModelPath,
    inputs: Annotated[
        Path | None,
        typer.Option(help="An .npz keyed by input name, or one .npy.  [default: seeded values]"),
    ] = None,
    outputs: Annotated[Path | None, typer.Option(help="An .npz to write, keyed by name.")] = None,
    target: Target = "host",
    shape: Shapes = None,
    threads: Threads = None,
    batch: Batch = None,
    precision: Precision = "fp32",
    db: Database = None,
    emulate: Annotated[bool, typer.Option("--emulate", help="Run under qemu-user.")] = False,
    rpc: Rpc = None,
    key: RpcKey = None,
    timeout: Timeout = 300,
    compare: Annotated[
        bool,
        typer.Option("--compare", help="Check against ONNX Runtime; name the first wrong layer."),
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="For --compare, as a share of the largest output."),
    ] = None,
    report: ShowReport = False,
) -> None:
    """Run a model or a compiled file: here, on a board, or under an emulator."""
    from ..runtime import emulator
    from ..runtime.base import require_runs_here
    from ..runtime.container import is_saved_model
    from ..runtime.rpc import Board
    from ..targets import resolve

    if emulate and rpc:
        raise TvmExtError("--emulate and --rpc are two places to run. Choose one.")
    if key and not rpc:
        raise TvmExtError("--key picks a board from a tracker. Give the tracker with --rpc.")
    if not 0 < timeout < 1e6:
        raise TvmExtError(f"--timeout must be from 0 to a million seconds, not {timeout:g}.")
    is_saved = is_saved_model(model)
    if compare and is_saved:
        raise TvmExtError("--compare needs the ONNX file, as a compiled one holds no reference.")
    if outputs:
        require_writable(outputs, [model, *([inputs] if inputs else [])])
    given = read_arrays(inputs) if inputs else None
    recipe = Recipe(target, parse_shapes(shape) or None, threads, batch, precision, db)

    with ExitStack() as stack:
        # Each place says whether it can run the target before any time goes into compiling.
        place: Callable[[Model], Model]
        check: Callable[[Any], object]
        if rpc:
            board = stack.enter_context(Board(rpc, key, timeout))
            place, check = board.load, board.require_runs
        elif emulate:
            place, check = lambda built: emulator.emulate(built, timeout), emulator.qemu_command
        else:
            place, check = lambda built: built, require_runs_here
        if not is_saved:
            check(resolve(target))
        compiled = recipe.open(model, one_thread=emulate)
        if report:
            print(compiled.report)
        feeds = _feeds(compiled, given)
        results = place(compiled).run(feeds)
        named = dict(zip((spec.name for spec in compiled.outputs), results))
        for name, array in named.items():
            print(f"{name!r}: {_summary(array)}")
        if outputs:
            write_arrays(outputs, named)
        if compare:
            recipe = replace(recipe, threads=compiled.cpu.threads)
            if not _agrees(model, recipe, place, feeds, results, tolerance):
                raise typer.Exit(1)


def read_arrays(path: Path) -> Any:
    """A dict of arrays from an .npz, or one array from an .npy."""
    import numpy as np

    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise TvmExtError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise TvmExtError(
            f"{path} is not a whole .npz or .npy file of numbers. "
            "Write it with numpy.savez(path, name=array)."
        ) from error


def write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    import numpy as np

    # numpy.savez takes names as keywords, so it fails on an output that is called "file".
    with atomic_output(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _feeds(model: "Model", given: Any) -> dict[str, Any]:
    import numpy as np

    if isinstance(given, np.ndarray):
        if len(model.inputs) != 1:
            raise TvmExtError(f"The model has {len(model.inputs)} inputs. Give them in an .npz.")
        given = {model.inputs[0].name: given}
    if given is None:
        print("No --inputs were given, so they are seeded random values.", file=sys.stderr)
        given, rng = {}, np.random.default_rng(0)
        for spec in model.inputs:
            if spec.shape is None or not all(isinstance(dim, int) for dim in spec.shape):
                raise TvmExtError(f"Input {spec.name!r} has no fixed shape. Give it with --inputs.")
            # 0 and 1 are valid as indices and as masks.
            whole = spec.dtype.kind in "biu"
            values = rng.integers(0, 2, spec.shape) if whole else rng.standard_normal(spec.shape)
            given[spec.name] = np.asarray(values).astype(spec.dtype)
    return dict(zip((spec.name for spec in model.inputs), model.checked(given)))


def _summary(array: Any) -> str:
    text = f"{array.dtype} {list(array.shape)}"
    return (
        f"{text}, from {float(array.min()):.6g} to {float(array.max()):.6g}" if array.size else text
    )


def _agrees(
    path: Path,
    recipe: Recipe,
    place: Callable[["Model"], "Model"],
    feeds: dict[str, Any],
    results: list[Any],
    tolerance: float | None,
) -> bool:
    from ..formats import onnx_file
    from ..passes.rebatch import rebatch_model
    from ..verification import reference, tolerances
    from ..verification.bisection import first_divergence
    from ..verification.error import largest_error

    if recipe.batch is None:
        source = onnx_file.load(path, recipe.shapes)
    else:
        source = rebatch_model(path, recipe.batch, shapes=recipe.shapes).model
    if tolerance is None:
        tolerance = tolerances.for_build(source, recipe.precision, feeds)
    error = largest_error(results, reference.run(source, feeds))
    verdict = "Matches" if error <= tolerance else "Differs from"
    print(f"{verdict} ONNX Runtime: error {error:.3g} of the largest output, limit {tolerance:g}.")
    if error <= tolerance:
        return True

    def run_part(part: Any, feeds: Any) -> list[Any]:
        built = replace(recipe, shapes=None, batch=None).compile(part)
        return place(built).run({spec.name: feeds[spec.name] for spec in built.inputs})

    found = first_divergence(source, feeds, run_part, tolerance, print)
    print(found or "Every start of the model is right when run again, so the fault is not steady.")
    return False
