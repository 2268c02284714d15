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
