"""A task is a function from inputs to a folder."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from asrpipe import __version__
from asrpipe.errors import InputError, some_of
from asrpipe.files import atomic_folder, digest, discard, locked
from asrpipe.pipeline.cache import UNFINISHED
from asrpipe.pipeline.executor import Executor, Job, Part
from asrpipe.pipeline.record import RECORD, RECORD_VERSION, Inputs, changes, recorded_inputs, write_record
from asrpipe.progress import log

STAGES = ("data", "features", "lang", "align", "train", "evaluate", "decode", "score")
RESULT_FILES = ("results.json", "RESULTS.md", "report.html")


@dataclass(frozen=True)
class Context:
    """How tasks run. None of it changes what they make."""

    cache_dir: Path
    exp_dir: Path
    executor: Executor
    force: bool = False

    def cache_lock(self, name: str) -> AbstractContextManager[None]:
        return locked(self.cache_dir / "locks" / name, lambda: log.info("  waiting for another run to fill the cache"))


@dataclass
class Task(ABC):
    stage = ""
    shared: ClassVar[bool] = False
    """If so, the folder lives in the cache under its fingerprint, and `path` is a link to it."""

    path: Path

    @abstractmethod
    def inputs(self) -> Inputs:
        """All that the output depends on, and nothing else. Cheap, and free of effects."""

    @abstractmethod
    def build(self, folder: Path, context: Context) -> None: ...

    def check(self) -> None:  # noqa: B027
        """Refuse what can be seen to be wrong before any task has run."""

    def check_place(self) -> None:
        """Making the output replaces whatever is at `path`, so that must be an output too."""
        path = self.path
        ours = (path / RECORD).exists() or not path.exists() or (path.is_dir() and not any(path.iterdir()))
        if not ours:
            raise InputError(f"{path} was not made by asrpipe, and is in the way. Use another exp_dir or --out.")

    @property
    def must_fetch(self) -> bool:
        """Whether `fetch` must bring something in before the inputs can be known."""
        return False

    def fetch(self, context: Context) -> None:  # noqa: B027
        pass

    def needs(self) -> list[Path]:
        """The files and folders that it reads."""
        return [value for name, value in vars(self).items() if isinstance(value, Path) and name != "path"]

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        """None if the output is up to date."""
        if recorded is None:
            return "its files are incomplete" if (self.path / RECORD).exists() else "no output yet"
        changed = changes(recorded, inputs)
        return f"changed: {some_of(changed.values())}" if changed else None

    def make(self, inputs: Inputs, context: Context) -> None:
        if not self.shared:
            self._build_aside(self.path, inputs, context)
            return
        home = self.home(inputs, context)
        with context.cache_lock(home.name):
            if context.force or recorded_inputs(home) is None:
                self._build_aside(home, inputs, context)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        discard(self.path)
        self.path.symlink_to(home)

    @classmethod
    def cache_kind(cls) -> str:
        return re.sub(r"\B(?=[A-Z])", "_", cls.__name__).lower()

    def home(self, inputs: Inputs, context: Context) -> Path:
        return context.cache_dir / self.cache_kind() / digest([type(self).__name__, RECORD_VERSION, inputs])

    def _build_aside(self, target: Path, inputs: Inputs, context: Context) -> None:
        if context.force:
            discard(self.unfinished(context))
        with atomic_folder(target) as folder:
            self.build(folder, context)
            write_record(folder, inputs)
        discard(self.unfinished(context))

    def in_shards(
        self, context: Context, inputs: Inputs, count: int, build: Callable[[Part, Path, int], None]
    ) -> list[Path]:
        """Has each part built, in a folder that stays until the task is done. `inputs` tell this work from other."""
        work, jobs = digest([__version__, inputs]), []
        for part in (Part(number, count) for number in range(count)):
            own = {"work": work, "part": part}
            jobs.append(Job(self.unfinished(context) / digest(own), own, partial(build, part)))
        context.executor.run(self.stage, self.name_in(context), jobs)
        return [job.folder for job in jobs]

    def name_in(self, context: Context) -> str:
        return ".".join(self.path.relative_to(context.exp_dir).parts)

    def unfinished(self, context: Context) -> Path:
        """What is kept only until the task is done."""
        return context.exp_dir / UNFINISHED / self.name_in(context)
