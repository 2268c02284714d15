"""Writing files so that a failure loses nothing."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import TvmExtError

PathLike = str | os.PathLike[str]

# A folder of drafts is named with this, the id of its process, a dash and a random ending.
DRAFTS = ".tvm-ext-"


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path of the same name, which replaces `path` if the block succeeds."""
    final = Path(path)
    prefix = f"{DRAFTS}{os.getpid()}-"
    try:
        with tempfile.TemporaryDirectory(dir=final.parent, prefix=prefix) as folder:
            draft = Path(folder) / final.name
            yield draft
            os.replace(draft, final)
    except OSError as error:
        raise TvmExtError(f"Cannot write {final}: {error.strerror or error}.") from error


def refuse_overwrite(output: PathLike, inputs: Iterable[PathLike]) -> None:
    """Raise if `output` is one of the inputs, which are never altered."""
    for source in inputs:
        if os.path.exists(output) and os.path.exists(source) and os.path.samefile(output, source):
            raise TvmExtError(f"{output} is also an input. Choose another output path.")


def require_writable(output: Path, inputs: list[Path]) -> None:
    """Raise if `output` cannot be written, so that it is known before the slow work."""
    refuse_overwrite(output, inputs)
    if output.is_dir():
        raise TvmExtError(f"Cannot write {output}: it is a folder. Give a file's name.")
    if not output.parent.is_dir():
        raise TvmExtError(f"Cannot write {output}: there is no folder {output.parent}.")
