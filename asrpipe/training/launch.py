"""Starting the ranks of `train.processes`, as torchrun would, but so that a failure is told once and plainly."""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from traceback import format_exc

from asrpipe.errors import InputError, RunError
from asrpipe.progress import log_to_console, log_to_file
from asrpipe.training.job import TrainJob
from asrpipe.workers import STOP_SIGNALS, describe_exit, exit_with_parent


def train_in_processes(job: TrainJob, size: int) -> None:
    context = multiprocessing.get_context("spawn")
    ranks: dict[Connection, BaseProcess] = {}

    def pass_on(number: int, frame: object) -> None:
        for process in ranks.values():
            process.terminate()  # SIGTERM: save and stop

    old_handlers = {number: signal.signal(number, pass_on) for number in STOP_SIGNALS}
    try:
        with tempfile.TemporaryDirectory() as scratch:
            for rank in range(size):
                ours, theirs = context.Pipe(duplex=False)
                process = context.Process(target=_rank, args=(job, rank, size, f"file://{scratch}/store", theirs))
                process.start()
                theirs.close()
                ranks[ours] = process
            _wait_for(ranks)
    finally:
        for started in ranks.values():
            started.kill()
            started.join()
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def _wait_for(ranks: dict[Connection, BaseProcess]) -> None:
    """Until all are done or one fails. Its peers then fail too, for want of it, so the clearest cause is chosen."""
    waiting = list(ranks)
    while waiting:
        failures, ready = [], wait(waiting)
        for pipe in [pipe for pipe in waiting if pipe in ready]:
            waiting.remove(pipe)
            try:
                failures.append(pipe.recv())
            except EOFError:
                cause = f"training rank {list(ranks).index(pipe)} died ({describe_exit(ranks[pipe])})"
                failures.append(RunError(f"{cause}. To go on from the last checkpoint, run again (without --force)."))
        if failures := [failure for failure in failures if failure]:
            raise min(failures, key=lambda failure: isinstance(failure, RuntimeError))


def _rank(job: TrainJob, rank: int, size: int, rendezvous: str, parent: Connection) -> None:
    exit_with_parent()
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    log_to_console(logging.INFO if rank == 0 else logging.ERROR)
    from asrpipe.devices.ranks import joined
    from asrpipe.training.assembly import train

    try:
        with log_to_file(job.config.exp_dir / "log/run.log"), joined(rendezvous) as ranks:
            train(job, ranks)
        parent.send(None)
        return
    except (InputError, RunError, OSError, KeyboardInterrupt) as error:
        parent.send(error)
    except Exception:
        parent.send(RuntimeError(f"training rank {rank} failed:\n{format_exc()}"))
    # Stay until the parent ends us, or our peers' complaints about our leaving could reach it first.
    threading.Event().wait()
