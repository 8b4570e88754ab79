"""Tasks form a graph: each follows the tasks whose outputs it reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

from asrpipe.workflow.task import Task

AnyTask = TypeVar("AnyTask", bound=Task)


class _Included(NamedTuple):
    """Where a task of another graph works, and the one stage that all of that graph counts as."""

    root: Path
    stage: str


class TaskGraph:
    """The tasks of one run, known by their paths. `stages` are the labels that they may have, in their order."""

    def __init__(self, stages: Sequence[str]) -> None:
        self.stages = stages
        self._tasks: dict[Path, Task] = {}
        self._included: dict[Path, _Included] = {}

    def __contains__(self, path: Path) -> bool:
        return path in self._tasks

    def add(self, task: AnyTask) -> AnyTask:
        """Add the task, unless one with its path is there already. Return the one that is in the graph."""
        return cast(AnyTask, self._tasks.setdefault(task.path, task))

    def include(self, other: "TaskGraph", root: Path, stage: str) -> None:
        """Add the tasks of a workflow that has a root of its own, below this one's. They all count as `stage`."""
        self._tasks |= other._tasks
        self._included |= dict.fromkeys(other._tasks, _Included(root, stage))

    def own_root(self, task: Task) -> Path | None:
        """The root of a task that came from an included graph."""
        included = self._included.get(task.path)
        return included.root if included else None

    def stage_number(self, task: Task) -> int:
        included = self._included.get(task.path)
        return self.stages.index(included.stage if included else task.stage)

    def maker_of(self, path: Path) -> Task | None:
        """The task whose output is this path or holds it, or None for a path from outside."""
        return next((self._tasks[folder] for folder in (path, *path.parents) if folder in self._tasks), None)

    def dependencies(self, task: Task) -> list[Task]:
        """The tasks whose outputs this one reads."""
        makers = (self.maker_of(path) for path in task.reads())
        return [maker for maker in makers if maker is not None]

    def in_order(self, last_stage: int | None = None) -> list[Task]:
        """The tasks up to a stage and all that they read, each after its dependencies and otherwise by stage."""
        ordered: dict[Path, Task] = {}

        def visit(task: Task, readers: tuple[Path, ...]) -> None:
            if task.path in readers:
                raise ValueError(f"these tasks read each other's outputs: {', '.join(map(str, readers))}")
            if task.path not in ordered:
                for dependency in self.dependencies(task):
                    visit(dependency, (*readers, task.path))
                ordered[task.path] = task

        for task in sorted(self._tasks.values(), key=self.stage_number):
            if last_stage is None or self.stage_number(task) <= last_stage:
                visit(task, ())
        return list(ordered.values())
