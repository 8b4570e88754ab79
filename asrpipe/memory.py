"""Settings of the allocator and the garbage collector that large inputs need."""

import ctypes
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# The parameters of mallopt, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4

_MIB = 1 << 20


@contextmanager
def gc_paused() -> Iterator[None]:
    """Turn the garbage collector off inside the block.

    Reading large tables makes millions of small objects without cycles, which it would search again and again.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def keep_freed_memory() -> None:
    """Make glibc keep freed memory for reuse.

    By default it hands large blocks back to the system, only to fault them in again for the next batch.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_TRIM_THRESHOLD, 1024 * _MIB)
            mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
            mallopt(_M_MMAP_MAX, 0)  # no mmap at all: the threshold goes no higher, and a batch's logits are larger


def release_freed_memory() -> None:
    """Hand the freed memory that glibc keeps back to the system.

    Call this now and then, because batches of ever new shapes leave holes in that memory.
    """
    if sys.platform == "linux":
        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).malloc_trim(0)
