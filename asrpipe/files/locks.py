"""Locks on files, which keep processes apart."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def locked(path: Path, when_busy: Callable[[], None] = lambda: None, shared: bool = False) -> Iterator[None]:
    """Hold a lock on a file. The system frees it when this process ends, however it ends.

    If another process holds it, call `when_busy` and, unless that raises, wait. Several processes can hold a `shared`
    lock at once. Do not count on it to keep two threads of one process apart.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with _system_lock(path, when_busy, shared):
        yield


if sys.platform == "win32":
    from filelock import ReadWriteLock, Timeout

    @contextmanager
    def _system_lock(path: Path, when_busy: Callable[[], None], shared: bool) -> Iterator[None]:
        """SQLite's lock on an empty database. Python's own lock for Windows has no shared mode."""
        with closing(ReadWriteLock(path, is_singleton=False)) as lock:
            acquire = lock.acquire_read if shared else lock.acquire_write
            try:
                acquire(blocking=False)
            except Timeout:
                when_busy()
                acquire()
            yield

else:
    import fcntl

    # Not filelock 4.7. Its FileLock has no shared mode, and is granted while another process holds the file with lockf.
    # SoftReadWriteLock, its lock for NFS, is a lease that outlasts a killed process. ReadWriteLock creates its file
    # with mode 0600, which shuts other users out of a shared cache, and adds 0.06 s to the start.
    @contextmanager
    def _system_lock(path: Path, when_busy: Callable[[], None], shared: bool) -> Iterator[None]:
        """A POSIX lock, which works on NFS too."""
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with open(path, "ab+") as file:
            try:
                fcntl.lockf(file, kind | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                when_busy()
                fcntl.lockf(file, kind)
            yield
