"""Keeping glibc's allocator from handing large blocks back, only to fault them in again for the next batch."""

import ctypes
import sys
from contextlib import suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


def keep_freed_memory() -> None:
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_TRIM_THRESHOLD, 1 << 30)
            mallopt(_MMAP_THRESHOLD, 1 << 25)
            mallopt(_MMAP_MAX, 0)  # the threshold goes no higher, and a batch's logits are larger
