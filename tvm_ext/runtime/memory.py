"""Memory for weights and arenas."""

import mmap
from contextlib import suppress

import numpy as np

from ..errors import TvmExtError

ALIGNMENT = 128  # the widest vector of any target
_HUGE_PAGE = 2 << 20


def allocate(size: int) -> np.ndarray:
    """Zeroed bytes that start on a page. Large blocks ask for huge pages, to spare the TLB."""
    page = _HUGE_PAGE if size >= _HUGE_PAGE // 4 else mmap.PAGESIZE
    try:
        # One page more than the size needs, so that an aligned start lies inside.
        block = mmap.mmap(-1, (-(-size // page) + 1) * page, mmap.MAP_PRIVATE | mmap.MAP_ANON)
    except (OSError, OverflowError) as error:
        raise TvmExtError(
            f"Cannot allocate {size:,} bytes for the model. Use a smaller shape or batch."
        ) from error
    if page == _HUGE_PAGE:
        with suppress(AttributeError, OSError):  # Not every kernel has them.
            block.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(block, np.uint8)
    start = -whole.ctypes.data % page
    return whole[start : start + size]
