"""Parallel maps. Their workers never outlive the parent, and never leave it waiting."""

import multiprocessing
import os
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from traceback import format_exc
from typing import Any, Generic, Self, TypeVar

from threadpoolctl import threadpool_limits

from asrpipe.errors import RunError

Item = TypeVar("Item")
Result = TypeVar("Result")

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)  # the last is Slurm's warning of a time limit
ITEMS_PER_WORKER = 2  # one in hand and one waiting, so a worker never idles and memory stays bounded


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def exit_with_parent() -> None:
    """In a child process: end at once when the parent does, even by SIGKILL."""

    def watch(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()


def describe_exit(process: BaseProcess) -> str:
    process.join()
    code = process.exitcode or 0
    return signal.Signals(-code).name if code < 0 else f"exit status {code}"


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """In order, and only a few items ahead of the results."""
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > 4 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item], jobs: int, role: str
) -> Iterator[Result]:
    workers = min(jobs, len(items))
    with WorkerPool(function, workers if workers > 1 else 0, role) as pool:
        yield from pool.map(items)


class WorkerPool(Generic[Item, Result]):
    """Applies one function in long-lived processes; with no workers, in the calling process.

    Each worker has pipes of its own, so there is no shared lock that a killed one could leave held,
    and no need for shared memory.
    """

    def __init__(self, function: Callable[[Item], Result], workers: int, role: str) -> None:
        self._function = function
        self._workers = [_Worker(function, role) for _ in range(workers)]

    def map(self, items: Iterable[Item]) -> Iterator[Result]:
        """The results, in order. `items` is consumed only a few steps ahead of them."""
        if not self._workers:
            yield from map(self._function, items)
            return
        for worker in self._workers:
            worker.discard_unread()
        busy: deque[_Worker] = deque()
        for number, item in enumerate(items):
            busy.append(self._workers[number % len(self._workers)])
            busy[-1].send(item)
            if len(busy) == ITEMS_PER_WORKER * len(self._workers):
                yield busy.popleft().receive()
        while busy:
            yield busy.popleft().receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.stop()


class _Worker:
    def __init__(self, function: Callable[[Any], Any], role: str) -> None:
        context = multiprocessing.get_context("spawn")  # fork is unsafe once torch has threads
        self._role = role
        self._pipe, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end,), daemon=True, name=role)
        self._process.start()
        far_end.close()
        self._unread = 0
        # Threads move the data, so that the caller blocks only when it asks for a result.
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
        self._outbox.put(function)
        for mover in (self._write, self._read):
            threading.Thread(target=mover, daemon=True).start()

    def send(self, item: object) -> None:
        self._unread += 1
        self._outbox.put(item)

    def receive(self) -> Any:
        result, error = self._inbox.get()
        self._unread -= 1
        if isinstance(error, EOFError):
            self._inbox.put((None, error))
            cause = describe_exit(self._process)
            raise RunError(f"a {self._role} worker died ({cause}). If memory ran out, use fewer workers.")
        if error:
            raise error
        return result

    def discard_unread(self) -> None:
        while self._unread:
            self.receive()

    def stop(self) -> None:
        self._outbox.put(self)
        self._process.kill()
        self._process.join()

    def _write(self) -> None:
        try:
            while (item := self._outbox.get()) is not self:
                self._pipe.send(item)
        except OSError:
            pass  # the worker is gone, which `_read` reports
        except Exception as error:
            self._inbox.put((None, error))

    def _read(self) -> None:
        try:
            with suppress(OSError, EOFError):
                while True:
                    self._inbox.put(self._pipe.recv())
        except Exception as error:
            self._inbox.put((None, error))
            self._process.kill()
        finally:
            self._inbox.put((None, EOFError()))


def _serve(pipe: Connection) -> None:
    exit_with_parent()
    # Ctrl-C and a scheduler's signals reach the whole group; the parent decides when we stop.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: None)  # not SIG_IGN, which a command in wav.scp would inherit
    with suppress(EOFError, ConnectionError):
        function = pipe.recv()
        threadpool_limits(1)
        while True:
            item = pipe.recv()
            try:
                reply = (function(item), None)
            except Exception as error:
                error.add_note(f"In the worker:\n{format_exc()}")
                reply = (None, error)  # type: ignore[assignment]
            pipe.send(reply)
