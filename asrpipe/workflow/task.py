"""A task is a function from inputs to a folder."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import ClassVar

from asrpipe import __version__
from asrpipe.errors import InputError, some_of
from asrpipe.files import atomic_folder, digest, locked, remove_atomically
from asrpipe.progress import log
from asrpipe.workflow.cache import UNFINISHED, copy_from_cache, entry_lock, link_to_cache
from asrpipe.workflow.executor import Executor, Job, Part
from asrpipe.workflow.record import RECORD, RECORD_VERSION, Inputs, changes, recorded_inputs, write_record


@dataclass(frozen=True)
class Context:
    """Where and how tasks run. None of it changes what they make."""

    root: Path  # every task's path lies below it
    cache_dir: Path
    executor: Executor
    force: bool = False
    dry_run: bool = False

    def cache_lock(self, name: str) -> AbstractContextManager[None]:
        path = entry_lock(self.cache_dir, name)
        return locked(path, lambda: log.info("  waiting for another run to fill the cache"))


class Storage(Enum):
    """Where a task's output lives."""

    PRIVATE = auto()  # at the task's path only
    LINKED = auto()  # in the cache, under its fingerprint; the task's path is a symbolic link to it, if it can be
    COPIED = auto()  # in the cache, and at the task's path too, so that it outlives the cache


@dataclass
class Task(ABC):
    """One step of a workflow. It makes the folder at `path`, and is skipped while its inputs stay the same.

    A subclass says what it `reads`, what its `inputs` are, and how to `build` the folder. The other methods are
    optional. Only `fetch`, `make`, `build` and `publish` may write anything.
    """

    stage = ""
    """The label by which users select the task. It does not decide the order: `reads` does."""
    job_stage: ClassVar[str] = ""
    """The stage whose resources its jobs get on a cluster, if that is not its own."""
    version: ClassVar[int] = 1
    """Raise it whenever the code gives another result for the same inputs. Older outputs are then made again."""
    storage: ClassVar[Storage] = Storage.PRIVATE

    path: Path

    @abstractmethod
    def reads(self) -> list[Path]:
        """The files and folders that it reads. The tasks that make them run first."""

    @abstractmethod
    def inputs(self) -> Inputs:
        """All that the output depends on, and nothing else. It is called once what the task reads is there."""

    @abstractmethod
    def build(self, folder: Path, context: Context) -> None:
        """Fill an empty folder, which then takes the place of the output."""

    def check(self, context: Context) -> None:  # noqa: B027
        """Refuse what can be seen to be wrong without any other task's output."""

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:  # noqa: B027
        """Refuse what can be foreseen to be wrong, although the `pending` outputs are still to be made."""

    def check_inputs(self) -> None:  # noqa: B027
        """Refuse what is wrong with the outputs that it reads. It is called as soon as they are all there."""

    def check_place(self) -> None:
        """Making the output replaces whatever is at `path`, so that must be an output too."""
        if not self.path.exists() or (self.path / RECORD).exists():
            return
        if not self.path.is_dir() or any(self.path.iterdir()):
            raise InputError(f"{self.path} was not made by asrpipe, and is in the way. Use another exp_dir or --out.")

    @property
    def missing_download(self) -> str | None:
        """What `fetch` must bring in before the inputs can be known, if anything."""
        return None

    def fetch(self, context: Context) -> None:  # noqa: B027
        """Download what the task needs."""

    def publish(self, context: Context) -> None:  # noqa: B027
        """Put copies of results where users look for them. It is called whenever the output is up to date."""

    @classmethod
    def kind(cls) -> str:
        """The class's name in snake case. Its outputs are in the cache's folder of this name."""
        return re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()

    @property
    def version_key(self) -> str:
        return f"version of {self.kind()}"

    def versioned(self, inputs: Inputs) -> Inputs:
        """The inputs with the task's version. Version 1 is implied, as in the records that have none."""
        return inputs if self.version == 1 else inputs | {self.version_key: self.version}

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        """The reason to make the output again, or None if it is up to date."""
        if recorded is None:
            return "its files are incomplete" if (self.path / RECORD).exists() else "no output yet"
        changed = self.changes_since(recorded, inputs)
        return f"changed: {some_of(changed)}" if changed else None

    def changes_since(self, recorded: Inputs, inputs: Inputs) -> list[str]:
        """Describe each input that differs. A task overrides this to read the records of earlier releases."""
        return list(changes(recorded, inputs).values())

    def cache_entry(self, inputs: Inputs, context: Context) -> Path:
        return context.cache_dir / self.kind() / digest([type(self).__name__, RECORD_VERSION, inputs])

    def is_cached(self, inputs: Inputs, context: Context) -> bool:
        if self.storage is Storage.PRIVATE or context.force:
            return False
        return recorded_inputs(self.cache_entry(inputs, context)) is not None

    def make(self, inputs: Inputs, context: Context) -> None:
        """Put the output at `path`, building it unless the cache has it."""
        if self.storage is Storage.PRIVATE:
            self._build_aside(self.path, inputs, context)
            return
        entry = self.cache_entry(inputs, context)
        with context.cache_lock(entry.name):
            if not self.is_cached(inputs, context):
                self._build_aside(entry, inputs, context)
            if self.storage is Storage.COPIED:
                copy_from_cache(entry, self.path)
            else:
                link_to_cache(entry, self.path)

    def _build_aside(self, target: Path, inputs: Inputs, context: Context) -> None:
        if context.force:
            remove_atomically(self.work_folder(context))
        with atomic_folder(target) as folder:
            self.build(folder, context)
            write_record(folder, inputs)
        remove_atomically(self.work_folder(context))

    def in_shards(
        self, context: Context, inputs: Inputs, count: int, build: Callable[[Part, Path, int], None]
    ) -> list[Path]:
        """Have the executor build `count` parts of some work, and return their folders.

        `build` gets the part, an empty folder and a number of threads. The folders stay until the task is done, so
        an interrupted task goes on where it stopped. `inputs` tell this work from any other.
        """
        work = digest([__version__, self.versioned(inputs)])
        jobs = []
        for number in range(count):
            part = Part(number, count)
            job_inputs = {"work": work, "part": part}
            jobs.append(Job(self.work_folder(context) / digest(job_inputs), job_inputs, partial(build, part)))
        context.executor.run(self.job_stage or self.stage, self.name(context), jobs)
        return [job.folder for job in jobs]

    def name(self, context: Context) -> str:
        """A name without slashes, such as `logits.dev`."""
        return ".".join(self.path.relative_to(context.root).parts)

    def work_folder(self, context: Context) -> Path:
        """The place for what is kept only until the task is done."""
        return context.root / UNFINISHED / self.name(context)
