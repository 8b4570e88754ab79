"""Starting the ranks of `train.processes` on this machine, and reporting a failure among them as one error."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from traceback import format_exc

from asrpipe.errors import InputError, RunError
from asrpipe.processes import ChildProcess, handling_stop_signals
from asrpipe.progress import log_to_console, log_to_file
from asrpipe.training.job import TrainJob

Launcher = Callable[[TrainJob], None]

_SECONDS_FOR_A_CAUSE = 5


def train_locally(job: TrainJob) -> None:
    """Train in this process, or in `train.processes` children of it."""
    if job.config.train.processes > 1:
        train_in_processes(job, job.config.train.processes)
        return
    from asrpipe.devices.ranks import Ranks
    from asrpipe.training.assembly import train

    train(job, Ranks())


# Not torch.multiprocessing.spawn or elastic_launch. In torch 2.13 both run the user's main module again in each rank,
# and turn a one-line InputError into an exception of their own, of 25 and 55 lines. With both, ranks that handle
# SIGINT, as ours do, kept running after the parent was killed.
def train_in_processes(job: TrainJob, size: int) -> None:
    """Train in `size` child processes, one for each rank. If one fails, kill the others and raise its error."""
    processes: list[ChildProcess] = []
    with _forwarding_stop_signals(processes), tempfile.TemporaryDirectory() as scratch:
        rendezvous = f"file://{scratch}/store"
        try:
            for rank in range(size):
                processes.append(ChildProcess(_run_rank, job, rank, size, rendezvous, name=f"rank {rank}"))
            _wait_for_ranks(processes)
        finally:
            for process in processes:
                process.kill()


@contextmanager
def _forwarding_stop_signals(processes: list[ChildProcess]) -> Iterator[None]:
    """Within the block, a stop signal asks the processes that are in the list by then to save and stop."""

    def forward(number: int, frame: object) -> None:
        for process in processes:
            process.request_stop()

    with handling_stop_signals(forward):
        yield


def _wait_for_ranks(processes: list[ChildProcess]) -> None:
    """Return when every rank has finished, or raise the error of the one that failed first."""
    running = {process.pipe: rank for rank, process in enumerate(processes)}
    # When a rank dies, its peers lose their connection to it and report a RuntimeError, which is not the cause.
    # That report can arrive before the dead rank's pipe has closed, so it is held back for a moment.
    held_back: list[RuntimeError] = []
    while running:
        ready_pipes = wait(list(running), timeout=_SECONDS_FOR_A_CAUSE if held_back else None)
        if not ready_pipes:
            break
        for pipe in [pipe for pipe in running if pipe in ready_pipes]:
            rank = running.pop(pipe)
            error = _receive_outcome(rank, processes[rank])
            if isinstance(error, RuntimeError):
                held_back.append(error)
            elif error is not None:
                raise error
    if held_back:
        raise held_back[0]


def _receive_outcome(rank: int, process: ChildProcess) -> BaseException | None:
    """The error that ended a rank, or None if it finished training."""
    try:
        return process.pipe.recv()
    except EOFError:
        return RunError(
            f"training rank {rank} died ({process.describe_exit()}). "
            "To go on from the last checkpoint, run again (without --force)."
        )


def _run_rank(parent: Connection, job: TrainJob, rank: int, size: int, rendezvous: str) -> None:
    """The main function of a rank: train, then send the parent None or the error."""
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    log_to_console(logging.INFO if rank == 0 else logging.ERROR)
    from asrpipe.devices.ranks import join_process_group
    from asrpipe.training.assembly import train

    try:
        with log_to_file(job.folder.run_log), join_process_group(rendezvous) as ranks:
            train(job, ranks)
        parent.send(None)
        return
    except (InputError, RunError, OSError, KeyboardInterrupt) as error:
        parent.send(error)
    except Exception:
        parent.send(RuntimeError(f"training rank {rank} failed:\n{format_exc()}"))
    # Wait to be killed. If this rank exited, its peers' connection errors could reach the parent before the cause.
    threading.Event().wait()
