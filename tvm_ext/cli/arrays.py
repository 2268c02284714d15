"""The .npz and .npy files of inputs and outputs."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ..errors import TvmExtError


def read_arrays(path: Path) -> dict[str, np.ndarray] | np.ndarray:
    """A dict of arrays from an .npz, or one array from an .npy."""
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


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # numpy.savez takes names as keywords, so it fails on an output that is called "file".
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)
