"""`tvm-ext run`"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import typer

from ..errors import TvmExtError
from ..runtime import emulator
from ..runtime.base import Model, require_runs_here
from ..runtime.container import is_saved_model
from ..runtime.manifest import TensorSpec
from ..runtime.rpc.board import MOST_SECONDS, Board
from ..system.files import atomic_output, require_writable
from ..targets import Cpu, resolve
from ..verification.inputs import seeded_floats, seeded_integers
from .arguments import RunArguments
from .arrays import read_arrays, write_arrays
from .recipe import Recipe, open_model


@dataclass(frozen=True)
class _Venue:
    """Where models run: this process, a board or the emulator."""

    require_runs: Callable[[Cpu], object]
    load: Callable[[Model], Model]


def main(given: RunArguments) -> None:
    is_saved = is_saved_model(given.model)
    _check(given, is_saved)
    arrays = read_arrays(given.inputs) if given.inputs else None
    recipe = Recipe.of(given)

    with ExitStack() as stack:
        venue = _venue(given, stack)
        if not is_saved:
            venue.require_runs(resolve(given.target))  # before any time goes into compiling
        compiled = open_model(given.model, recipe, one_thread=given.emulate)
        if given.report:
            print(compiled.report)
        feeds = _feeds(compiled, arrays)
        loaded = venue.load(compiled)
        if given.seed is not None:
            loaded.seed(given.seed)
        results = loaded.run(feeds)
        named = dict(zip((spec.name for spec in compiled.outputs), results))
        for name, array in named.items():
            print(f"{name!r}: {_summary(array)}")
        if given.outputs:
            with atomic_output(given.outputs) as draft:
                write_arrays(draft, named)
        if given.compare:
            from .comparison import Comparison  # It needs ONNX, which a saved model runs without.

            recipe = replace(recipe, threads=compiled.cpu.threads)
            comparison = Comparison(given.model, recipe, venue.load)
            if not comparison.agrees(feeds, results, given.tolerance):
                raise typer.Exit(1)


def _check(given: RunArguments, is_saved: bool) -> None:
    if given.emulate and given.rpc:
        raise TvmExtError("--emulate and --rpc are two places to run. Choose one.")
    if given.key and not given.rpc:
        raise TvmExtError("--key picks a board from a tracker. Give the tracker with --rpc.")
    if not 0 < given.timeout < MOST_SECONDS:
        raise TvmExtError(f"--timeout must be from 0 to a million seconds, not {given.timeout:g}.")
    if given.compare and is_saved:
        raise TvmExtError("--compare needs the ONNX file, as a compiled one holds no reference.")
    if given.outputs:
        require_writable(given.outputs, [path for path in (given.model, given.inputs) if path])


def _venue(given: RunArguments, stack: ExitStack) -> _Venue:
    if given.rpc:
        board = stack.enter_context(Board(given.rpc, given.key, given.timeout))
        return _Venue(board.require_runs, board.load)
    if given.emulate:
        return _Venue(emulator.qemu_command, partial(emulator.emulate, timeout=given.timeout))
    return _Venue(require_runs_here, lambda model: model)


def _feeds(
    model: Model, arrays: dict[str, np.ndarray] | np.ndarray | None
) -> dict[str, np.ndarray]:
    if isinstance(arrays, np.ndarray):
        if len(model.inputs) != 1:
            raise TvmExtError(f"The model has {len(model.inputs)} inputs. Give them in an .npz.")
        arrays = {model.inputs[0].name: arrays}
    if arrays is None:
        print("No --inputs were given, so they are seeded random values.", file=sys.stderr)
        rng = np.random.default_rng(0)
        arrays = {spec.name: _seeded(spec, rng) for spec in model.inputs}
    return dict(zip((spec.name for spec in model.inputs), model.checked(arrays)))


def _seeded(spec: TensorSpec, rng: np.random.Generator) -> np.ndarray:
    if not spec.is_static:
        raise TvmExtError(f"Input {spec.name!r} has no fixed shape. Give it with --inputs.")
    if spec.dtype.kind in "biu":
        return seeded_integers(rng, spec.static_shape, spec.dtype)
    return seeded_floats(rng, spec.static_shape, spec.dtype, drawn_as=np.float64)


def _summary(array: np.ndarray) -> str:
    text = f"{array.dtype} {list(array.shape)}"
    if not array.size:
        return text
    return f"{text}, from {float(array.min()):.6g} to {float(array.max()):.6g}"
