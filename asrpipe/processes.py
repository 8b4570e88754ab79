"""Child processes, which never outlive their parent, and the signals that ask a process to stop."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

from loky.backend.process import LokyProcess

# Slurm warns of a time limit with SIGUSR2, which Windows lacks.
TIME_LIMIT_SIGNALS = [signal.SIGUSR2] if hasattr(signal, "SIGUSR2") else []
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *TIME_LIMIT_SIGNALS)


@contextmanager
def handling_stop_signals(handler: Any) -> Iterator[dict[int, Any]]:
    """Within the block, `handler` takes the stop signals. It gives the handlers that it has replaced.

    Python lets only the main thread handle signals, so in any other thread they are left to the program.
    """
    old_handlers: dict[int, Any] = {}
    if threading.current_thread() is threading.main_thread():
        old_handlers = {number: signal.signal(number, handler) for number in STOP_SIGNALS}
    try:
        yield old_handlers
    finally:
        for number, old_handler in old_handlers.items():
            signal.signal(number, old_handler)


class ChildProcess:
    """A new interpreter that runs `target(pipe, *args)`. The other end of that pipe is `self.pipe`.

    It has the parent's working directory, environment and `sys.path`, and exits when the parent does, even by SIGKILL.
    It never imports the parent's main module, so a script needs no `if __name__ == "__main__"` guard.
    """

    def __init__(self, target: Callable[..., None], *args: object, name: str) -> None:
        self.pipe, child_pipe = Pipe()
        # Nothing is sent through this one. The child sees it close when the parent ends.
        child_lifeline, self._lifeline = Pipe(duplex=False)
        environment = {"PYTHONDONTWRITEBYTECODE": "1"} if sys.dont_write_bytecode else {}  # loky does not pass on -B
        self._process = _KillableProcess(
            target=_run_child, args=(child_lifeline, sys.path, target, child_pipe, *args), name=name, env=environment
        )
        with child_pipe, child_lifeline:
            self._process.start()
        atexit.register(self.kill)  # else multiprocessing would wait at exit for a child that nobody has stopped

    def request_stop(self) -> None:
        """Send SIGTERM, and do not wait. On Windows, this ends the process at once."""
        self._process.terminate()

    def kill(self) -> None:
        """Send SIGKILL, and wait until the process is gone."""
        self._process.kill()
        self._process.join()
        atexit.unregister(self.kill)

    def describe_exit(self) -> str:
        """Wait for the process to end, and return the cause, such as 'SIGKILL' or 'exit status 1'."""
        self._process.join()
        code = self._process.exitcode or 0
        return signal.Signals(-code).name if code < 0 else f"exit status {code}"


class _KillableProcess(LokyProcess):
    """loky's process, with the `kill` that it lacks.

    multiprocessing's own will not do: 'spawn' runs the main module again, and 'fork' is unsafe once torch has threads.
    """

    def kill(self) -> None:
        if sys.platform == "win32":
            self.terminate()  # which no process can catch there
        elif self.is_alive():
            os.kill(self.pid, signal.SIGKILL)


def _run_child(lifeline: Connection, parent_path: list[str], target: Callable[..., None], *args: object) -> None:
    """The main function of a `ChildProcess`."""

    def exit_with_parent() -> None:
        wait([lifeline])  # on Windows, `poll` raises an error if the parent has ended already
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    sys.path[:] = parent_path  # in loky's copy, "" is the parent's first working directory, not its present one
    target(*args)
