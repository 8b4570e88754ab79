"""With this folder first on PYTHONPATH, a process and its children meet the limits of Windows.

Only asrpipe is told that it runs there, and loses POSIX's modules and functions. Libraries know that they are on Linux.
Paths keep their slashes.
"""

import builtins
import errno
import fcntl
import gc
import io
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

POSIX_MODULES = {"fcntl", "grp", "posix", "pty", "pwd", "readline", "resource", "syslog", "termios", "tty"}
POSIX_NAMES_IN_OS = """
    chown confstr fchmod fchown fdatasync fork forkpty fstatvfs getegid geteuid getgid getloadavg getpgid getpgrp getsid
    killpg lockf mkfifo nice pathconf pipe2 posix_fadvise posix_fallocate posix_spawn pread preadv pwrite pwritev readv
    register_at_fork sched_getaffinity sched_setaffinity sendfile setpgid setsid statvfs sync sysconf uname wait wait4
    getuid writev O_CLOEXEC O_DIRECT O_DIRECTORY O_NOFOLLOW O_NONBLOCK O_SYNC O_TMPFILE WNOHANG
"""
POSIX_NAMES_IN_SIGNAL = """
    SIGALRM SIGBUS SIGCHLD SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 SIGUSR2 SIGWINCH
    alarm pause pthread_kill pthread_sigmask setitimer sigwait
"""
POSIX_NAMES_IN_MMAP = "MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE MADV_RANDOM MADV_SEQUENTIAL MADV_WILLNEED"
HIDDEN_NAMES = {"os": POSIX_NAMES_IN_OS, "signal": POSIX_NAMES_IN_SIGNAL, "mmap": POSIX_NAMES_IN_MMAP, "sys": ""}

real_import, real_open, real_fsync, real_kill, real_rename = __import__, open, os.fsync, os.kill, os.rename


class WindowsModule:
    """A module of the standard library, as asrpipe would find it on Windows."""

    def __init__(self, module):
        self._module = module
        self._hidden = set(HIDDEN_NAMES[module.__name__].split())
        if module is sys:
            self.platform = "win32"

    def __getattr__(self, name):
        if name in self._hidden:
            raise AttributeError(f"Windows has no {self._module.__name__}.{name}")
        return getattr(self._module, name)


def windows_import(name, globals=None, locals=None, fromlist=(), level=0):
    module = real_import(name, globals, locals, fromlist, level)
    if not (globals or {}).get("__name__", "").startswith("asrpipe"):
        return module
    if name in POSIX_MODULES:
        raise ModuleNotFoundError(f"Windows has no module {name}")
    return WindowsModule(module) if module.__name__ in HIDDEN_NAMES else module


def windows_open(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, *rest, **options):
    """Text is in a code page, and is written with CRLF, unless the caller says otherwise."""
    if "b" not in mode:
        if encoding in (None, "locale"):
            encoding = "cp1252"
        if newline is None and "r" not in mode:
            newline = "\r\n"
    return real_open(file, mode, buffering, encoding, errors, newline, *rest, **options)


def windows_fsync(descriptor):
    """Neither a folder nor a file that is open only for reading can be flushed."""
    if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        raise OSError(errno.EBADF, "Windows flushes only what is open for writing")
    real_fsync(descriptor)


def windows_kill(process, number):
    real_kill(process, signal.SIGKILL if number == signal.SIGTERM else number)


def windows_rename(source, target, **options):
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, "Windows does not rename over a file", str(target))
    real_rename(source, target, **options)


def paths_in_use():
    """The files that this process has open or mapped."""
    with real_open("/proc/self/maps", "rb") as maps:
        paths = {os.fsdecode(line[line.index(b"/") : -1]) for line in maps if b"/" in line}
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):
            paths.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return paths


def refuse_if_in_use(*paths):
    names = {os.path.realpath(path) for path in paths if os.path.lexists(path)}
    prefixes = tuple(name + "/" for name in names)
    for used in paths_in_use() if names else ():
        if used in names or used.startswith(prefixes):
            raise PermissionError(errno.EACCES, "Windows does not move or delete a file that is in use", used)


def audit(event, arguments):
    if event == "os.symlink":
        raise OSError(errno.EINVAL, "A required privilege is not held by the client")
    if event in ("os.fork", "os.forkpty"):
        raise OSError(errno.ENOSYS, "Windows cannot fork")
    if event == "os.rename":  # which os.replace raises too
        refuse_if_in_use(*arguments[:2])
    if event == "shutil.rmtree" or (event == "os.remove" and not is_temporary_file(arguments[0])):
        refuse_if_in_use(arguments[0])


def is_temporary_file(path):
    """On Linux, tempfile deletes a file that it keeps open."""
    return Path(os.fsdecode(path)).name.startswith("tmp")


gc.set_threshold(50_000)  # as in tests/startup, which this file hides
multiprocessing.set_start_method("spawn")
builtins.__import__ = windows_import
builtins.open = io.open = windows_open
os.fsync, os.kill, os.rename = windows_fsync, windows_kill, windows_rename
sys.addaudithook(audit)
