"""Locks on files, which keep processes apart."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


# Not filelock 4.7. Its FileLock has no shared mode, and is granted while another process holds the file with lockf.
# SoftReadWriteLock, its lock for NFS, is a lease that outlasts a killed process. ReadWriteLock, a SQLite database,
# creates its file with mode 0600, which shuts other users out of a shared cache, and adds 0.06 s to the start.
@contextmanager
def locked(path: Path, when_busy: Callable[[], None] = lambda: None, shared: bool = False) -> Iterator[None]:
    """Hold a POSIX lock on a file. It works on NFS, and the system frees it when this process ends, however it ends.

    If another process holds it, call `when_busy` and, unless that raises, wait. Several processes can hold a `shared`
    lock at once. The lock belongs to the process, so it does not keep two threads of one process apart.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with open(path, "a+") as file:
        try:
            fcntl.lockf(file, kind | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            when_busy()
            fcntl.lockf(file, kind)
        yield
