"""Shards of a task's work, and the executor that does them on this machine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from asrpipe.files import atomic_folder, locked
from asrpipe.progress import Progress, log
from asrpipe.workers import map_in_processes
from asrpipe.workflow.record import Inputs, changes, recorded_inputs, write_record

Item = TypeVar("Item")

LARGEST_SHARD = 5000  # items; a crash loses at most this much work


class Part(NamedTuple):
    """One of several consecutive parts of some work."""

    number: int
    of: int

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        """This part's items. The parts follow each other, so their outputs join to the same bytes for any count."""
        start = self.number * len(items) // self.of
        end = (self.number + 1) * len(items) // self.of
        return items[start:end]


@dataclass(frozen=True)
class Job:
    """One shard. Like a task, it makes a folder with a record of its inputs. It can be sent to another machine."""

    folder: Path
    inputs: Inputs
    build: Callable[[Path, int], None]  # takes an empty folder and a number of threads

    @property
    def is_done(self) -> bool:
        recorded = recorded_inputs(self.folder)
        return recorded is not None and not changes(recorded, self.inputs)

    def run(self, threads: int = 1) -> None:
        with locked(self.folder.with_suffix(".lock")):
            if self.is_done:  # another run did it while we waited for the lock
                return
            with atomic_folder(self.folder) as folder:
                self.build(folder, threads)
                write_record(folder, self.inputs)


class GroupJob(NamedTuple):
    """Work that several processes do together. It saves its own progress, so it may be stopped and started again."""

    processes_per_node: int
    run_here: Callable[[], None]  # starts all the processes on this machine
    run_on_node: Callable[[int], None]  # is one of the processes that a cluster has started; takes its thread count


class Executor:
    """Runs jobs on this machine, with `threads` cores. Its subclass sends them to a cluster."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def count_shards(self, stage: str, items: int) -> int:
        return max(1, math.ceil(items / LARGEST_SHARD))

    def run(self, stage: str, name: str, jobs: Sequence[Job], single_threaded: bool = False) -> None:
        """Run the jobs that are not done. `name` says what they make, and `single_threaded` that each uses one core."""
        unfinished = [job for job in jobs if not job.is_done]
        if len(unfinished) < len(jobs):
            log.info("  %d of %d shards are done already", len(jobs) - len(unfinished), len(jobs))
        if unfinished:
            self._run(stage, name, unfinished, single_threaded)

    def _run(self, stage: str, name: str, jobs: list[Job], single_threaded: bool) -> None:
        if not single_threaded:
            for job in jobs:
                job.run(self.threads)
            return
        with Progress(stage, len(jobs), "shard") as progress:
            for _ in map_in_processes(Job.run, jobs, self.threads, stage):
                progress.advance()

    def run_group(self, stage: str, job: GroupJob) -> None:
        job.run_here()
