"""Parallel maps, in threads or in processes. A worker that dies never leaves its parent waiting."""

import os
import queue
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle
from multiprocessing.connection import Connection
from traceback import format_exc
from typing import Any, Generic, NamedTuple, Self, TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits

from asrpipe.errors import RunError
from asrpipe.processes import STOP_SIGNALS, ChildProcess

Item = TypeVar("Item")
Result = TypeVar("Result")

ITEMS_PER_WORKER = 2  # one in progress and one waiting, so a worker never idles and memory stays bounded
ITEMS_PER_THREAD = 4


def available_cores() -> int:
    """The number of cores that this process may run on, which a scheduler or taskset may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def numpy_on_one_thread() -> Iterator[None]:
    """Within the block, NumPy's matrix products round alike on any number of cores. Torch keeps its threads."""
    import numpy  # noqa: F401  (a library can only be limited once it is loaded)

    with ThreadpoolController().select(prefix="libscipy_openblas").limit(limits=1):
        yield


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield the results in order. `items` is consumed only a few steps ahead of them."""
    running: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            running.append(pool.submit(function, item))
            if len(running) > ITEMS_PER_THREAD * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # after an error or Ctrl-C, nobody wants the other results


def map_in_processes(
    function: Callable[[Item], Result], items: Sequence[Item], jobs: int, role: str
) -> Iterator[Result]:
    """Yield the results in order, from a `WorkerPool` of up to `jobs` workers that lasts for this one map."""
    workers = min(jobs, len(items))
    if workers == 1:
        workers = 0  # the calling process is as fast as one worker, and is running already
    with WorkerPool(function, workers, role) as pool:
        yield from pool.map(items)


# Not the pool of loky 3.7 or of concurrent.futures, whose workers share one result queue. When a worker was killed
# while the pool returned 5 MB results, they hung in 5 and 2 of 10 runs, and this one in none. Their workers also
# outlived a killed parent, and neither pool starts without a writable /dev/shm.
class WorkerPool(Generic[Item, Result]):
    """A set of long-lived processes that apply one function. With no workers, the calling process applies it.

    The function, items and results are pickled, so they cannot be defined in the main module. `role` names the
    workers in error messages.
    """

    def __init__(self, function: Callable[[Item], Result], workers: int, role: str) -> None:
        self._function = function
        self._workers = [_Worker(function, role) for _ in range(workers)]

    def map(self, items: Iterable[Item]) -> Iterator[Result]:
        """Yield the results in order. `items` is consumed only a few steps ahead of them."""
        if not self._workers:
            yield from map(self._function, items)
            return
        for worker in self._workers:
            worker.discard_unread()
        pending: deque[_Worker] = deque()  # for each item that was sent, the worker that owes its result
        for item, worker in zip(items, cycle(self._workers)):
            worker.send(item)
            pending.append(worker)
            if len(pending) == ITEMS_PER_WORKER * len(self._workers):
                yield pending.popleft().receive()
        while pending:
            yield pending.popleft().receive()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.stop()


class _Reply(NamedTuple):
    """A worker's answer for one item: the function's result, or the exception that it raised."""

    result: Any = None
    error: Exception | None = None


_STOP_SENDING = object()
_WORKER_DIED = _Reply()


class _Worker:
    """The parent's handle on one process of a `WorkerPool`.

    Two threads move the data through the worker's own pipe, so the caller blocks only when it asks for a result.
    """

    def __init__(self, function: Callable[[Any], Any], role: str) -> None:
        self._role = role
        self._process = ChildProcess(_serve, name=role)
        self._unread_replies = 0
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._inbox: queue.SimpleQueue[_Reply] = queue.SimpleQueue()
        self._outbox.put(function)
        threading.Thread(target=self._send_outbox, daemon=True).start()
        threading.Thread(target=self._fill_inbox, daemon=True).start()

    def send(self, item: object) -> None:
        self._unread_replies += 1
        self._outbox.put(item)

    def receive(self) -> Any:
        """Wait for the next result. If the function raised an exception, raise it here."""
        reply = self._inbox.get()
        self._unread_replies -= 1
        if reply is _WORKER_DIED:
            self._inbox.put(reply)  # so that later calls fail too, and do not wait
            cause = self._process.describe_exit()
            raise RunError(f"a {self._role} worker died ({cause}). If memory ran out, use fewer workers.")
        if reply.error is not None:
            raise reply.error
        return reply.result

    def discard_unread(self) -> None:
        """Drop the results of an earlier map that was not read to its end."""
        while self._unread_replies:
            self.receive()

    def stop(self) -> None:
        self._outbox.put(_STOP_SENDING)
        self._process.kill()

    def _send_outbox(self) -> None:
        try:
            while (item := self._outbox.get()) is not _STOP_SENDING:
                self._process.pipe.send(item)
        except OSError:
            pass  # the worker is gone, which `_fill_inbox` reports
        except Exception as error:  # the item cannot be pickled
            self._inbox.put(_Reply(error=error))

    def _fill_inbox(self) -> None:
        try:
            while True:
                self._inbox.put(self._process.pipe.recv())
        except (OSError, EOFError):
            pass  # the worker is gone
        except Exception as error:  # the reply cannot be unpickled
            self._inbox.put(_Reply(error=error))
            self._process.kill()
        finally:
            self._inbox.put(_WORKER_DIED)


def _serve(pipe: Connection) -> None:
    """The main function of a worker: receive the function, then answer each item with a `_Reply`."""
    # Ctrl-C and a scheduler's signals reach the whole process group, but it is the parent that decides when to stop.
    for stop_signal in STOP_SIGNALS:
        signal.signal(stop_signal, lambda *_: None)  # not SIG_IGN, which a command in wav.scp would inherit
    with suppress(EOFError, ConnectionError):  # the parent is gone
        function = pipe.recv()
        threadpool_limits(1)  # only now, since unpickling the function loads the libraries that it uses
        while True:
            item = pipe.recv()
            try:
                reply = _Reply(result=function(item))
            except Exception as error:
                error.add_note(f"In the worker:\n{format_exc()}")
                reply = _Reply(error=error)
            pipe.send(reply)
