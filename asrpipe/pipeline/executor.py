"""Shards of a task's work, and the executor that does them on this machine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

from asrpipe.files import atomic_folder, locked
from asrpipe.pipeline.record import Inputs, changes, recorded_inputs, write_record
from asrpipe.progress import Progress, log
from asrpipe.training.job import TrainJob
from asrpipe.workers import map_in_processes

T = TypeVar("T")

LARGEST_SHARD = 5000  # utterances, after stage 1: this much is lost in a crash


class Part(NamedTuple):
    number: int
    of: int

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """The parts follow each other, so their outputs join to the same bytes however many there are."""
        return items[self.number * len(items) // self.of : (self.number + 1) * len(items) // self.of]


@dataclass(frozen=True)
class Job:
    """One shard. Like a task, it makes a folder with a record of its inputs. It can be sent to another machine."""

    folder: Path
    inputs: Inputs
    build: Callable[[Path, int], None]  # from an empty folder and a number of threads

    @property
    def is_done(self) -> bool:
        recorded = recorded_inputs(self.folder)
        return recorded is not None and not changes(recorded, self.inputs)

    def run(self, threads: int = 1) -> None:
        with locked(self.folder.with_suffix(".lock")):
            if not self.is_done:  # by another experiment, while we waited
                with atomic_folder(self.folder) as folder:
                    self.build(folder, threads)
                    write_record(folder, self.inputs)


def train_here(job: TrainJob) -> None:
    from asrpipe.devices.ranks import Ranks
    from asrpipe.training.assembly import train
    from asrpipe.training.launch import train_in_processes

    processes = job.config.train.processes
    if processes > 1:
        train_in_processes(job, processes)
    else:
        train(job, Ranks())


class Executor:
    def __init__(self, threads: int, trainer: Callable[[TrainJob], None] = train_here) -> None:
        self.threads, self._trainer = threads, trainer

    def count_shards(self, stage: str, utterances: int) -> int:
        return max(1, -(-utterances // LARGEST_SHARD))

    def run(self, stage: str, name: str, jobs: Sequence[Job]) -> None:
        """Those that are not done. `name` says what they make."""
        to_do = [job for job in jobs if not job.is_done]
        if len(to_do) < len(jobs):
            log.info("  %d of %d shards are done already", len(jobs) - len(to_do), len(jobs))
        if to_do:
            self._run(stage, name, to_do)

    def _run(self, stage: str, name: str, jobs: list[Job]) -> None:
        if stage != "features":  # the others spread over threads by themselves
            for job in jobs:
                job.run(self.threads)
            return
        with Progress("features", len(jobs), "shard") as progress:
            for _ in map_in_processes(Job.run, jobs, self.threads, "feature"):
                progress.advance()

    def train(self, job: TrainJob) -> None:
        self._trainer(job)
