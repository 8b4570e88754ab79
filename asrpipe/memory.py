"""Settings of the allocator and the garbage collector that large inputs need."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4


@contextmanager
def collector_paused() -> Iterator[None]:
    """While tables are read: millions of small objects without cycles would be searched again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Else glibc hands large blocks back, only to fault them in again for the next batch."""
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_TRIM_THRESHOLD, 1 << 30)
            mallopt(_MMAP_THRESHOLD, 1 << 25)
            mallopt(_MMAP_MAX, 0)  # the threshold goes no higher, and a batch's logits are larger


def release_freed_memory() -> None:
    """Now and then: batches of ever new shapes leave holes in the memory that is kept."""
    if sys.platform == "linux":
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
