"""What the scripts that run suites have in common."""

import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatch

from tvm_ext.bench.harness import Settings, describe_machine
from tvm_ext.bench.peers import OURS
from tvm_ext.bench.results import Measurement, Timing
from tvm_ext.errors import TvmExtError
from tvm_ext.formats.onnx_file import Source

from .suites import Cases


def show(name: str, step: str) -> None:
    print(f"{name}: {step}", file=sys.stderr, flush=True)


def matching(cases: Cases, patterns: Sequence[str]) -> Cases:
    """The cases whose names match any of these shell patterns."""
    found = {name: cases[name] for name in cases if any(fnmatch(name, each) for each in patterns)}
    if not found:
        raise TvmExtError("No model to run. Check --only, or give a folder of .onnx files.")
    return found


def make(name: str, case: Callable[[], Source]) -> Source:
    show(name, "making the model")
    try:
        return case()
    except OSError as error:
        raise TvmExtError(
            f"Cannot fetch the weights of {name} ({type(error).__name__}). "
            "For seeded ones add --offline, or ARGS=--offline to `make bench`."
        ) from error


def failed(name: str, threads: int, settings: Settings, failure: TvmExtError) -> Measurement:
    """The entry for a model that we could not build, or got wrong."""
    return Measurement(
        model=name,
        machine=settings.board.description if settings.board else describe_machine(),
        target=settings.target,
        threads=threads,
        precision=settings.precision,
        engines={OURS: Timing(note=str(failure))},
    )


def exit_after(run: Callable[[], bool]) -> None:
    """Exit with 0 if `run` says that all was right, with 1 if not, and with 2 on bad input."""
    try:
        sys.exit(0 if run() else 1)
    except TvmExtError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
