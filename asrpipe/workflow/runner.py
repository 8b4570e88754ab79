"""Deciding which tasks must run, saying why, and running them."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asrpipe.errors import InputError, RunError, some_of
from asrpipe.progress import log
from asrpipe.workers import numpy_on_one_thread
from asrpipe.workflow.cache import detach_from_cache
from asrpipe.workflow.graph import TaskGraph
from asrpipe.workflow.record import Inputs, recorded_inputs
from asrpipe.workflow.task import Context, Storage, Task


class _Decision(NamedTuple):
    """Whether a task must run."""

    inputs: Inputs
    reason: str | None  # None if the task is up to date
    tasks_run_before: int


class Runner:
    """Brings the tasks from `first_stage` to `last_stage` up to date. Call `check`, then `run` or `explain`.

    An output of an earlier stage is made if it is missing, and is otherwise used as it is. Each task is checked as
    soon as all that it reads is final, so a refusal comes before any work that it could have saved.
    """

    def __init__(self, graph: TaskGraph, context: Context, first_stage: int = 0, last_stage: int | None = None) -> None:
        self.graph = graph
        self.context = context
        self.first_stage = first_stage
        self.tasks = graph.in_order(last_stage)
        self._used_as_is: set[Path] = set()
        self._pending = {task.path for task in self.tasks}  # the outputs that may still change
        self._decisions: dict[Path, _Decision] = {}
        self._tasks_run = 0

    def check(self) -> None:
        """Refuse all that can be known to be wrong, without writing anything."""
        for task in self.tasks:
            task.check_place()
            if self._is_selected(task) or recorded_inputs(task.path) is None:
                task.check(self._context_for(task))
            else:
                self._used_as_is.add(task.path)
        self._pending -= self._used_as_is
        self._decide_ready_tasks()
        for task in self.tasks:
            if task.path in self._pending and task.path not in self._decisions:
                with self._naming_stage(task):
                    task.check_ahead(self._pending, self._context_for(task))

    def run(self, before_task: Callable[[Task], None] = lambda task: None) -> None:
        """`before_task` is called for each task that is not up to date, just before it runs."""
        for task in self.tasks:
            with self._naming_stage(task):
                if task.path in self._used_as_is:
                    is_up_to_date = self._warn_if_stale(task)
                else:
                    self._bring_up_to_date(task, before_task)
                    is_up_to_date = True
                if task.storage is Storage.COPIED:
                    detach_from_cache(task.path)
                if is_up_to_date:
                    task.publish(self._context_for(task))
            self._decide_ready_tasks()

    def explain(self) -> None:
        """Print what `run` would do, and why."""
        for task in self.tasks:
            if task.path in self._used_as_is:
                self._warn_if_stale(task)
            else:
                print(self._line(task, self._forecast(task)))

    def _forecast(self, task: Task) -> str:
        if obstacle := self._waits_for(task):
            verb = "would run" if recorded_inputs(task.path) is None else "may run"
            return f"{verb} after {obstacle}"
        inputs, reason, _ = self._decisions[task.path]
        if reason is None:
            return "up to date"
        if task.is_cached(inputs, self._context_for(task)):
            return f"would be taken from the cache: {reason}"
        return f"would run: {reason}"

    def _decide_ready_tasks(self) -> None:
        for task in self.tasks:
            if task.path in self._pending and task.path not in self._decisions and not self._waits_for(task):
                with self._naming_stage(task):
                    self._decide(task)

    def _decide(self, task: Task) -> _Decision:
        inputs = task.versioned(task.inputs())
        reason = "--force" if self._context_for(task).force else task.why_run(recorded_inputs(task.path), inputs)
        if reason:
            task.check_inputs()
        else:
            self._pending.discard(task.path)
        self._decisions[task.path] = _Decision(inputs, reason, self._tasks_run)
        return self._decisions[task.path]

    def _bring_up_to_date(self, task: Task, before_task: Callable[[Task], None]) -> None:
        context = self._context_for(task)
        decision = self._decisions.get(task.path)
        if decision is None and task.missing_download:
            task.fetch(context)
        # The user's files may have changed while other tasks ran, and the record must describe what is built.
        if decision is None or (decision.reason and decision.tasks_run_before < self._tasks_run):
            decision = self._decide(task)
        if decision.reason is None:
            log.info("%s", self._line(task, "up to date"))
            return
        status = "found in the cache" if task.is_cached(decision.inputs, context) else f"running ({decision.reason})"
        log.info("%s", self._line(task, status))
        before_task(task)
        started = time.monotonic()
        with numpy_on_one_thread():
            task.make(decision.inputs, context)
        self._pending.discard(task.path)
        self._tasks_run += 1
        seconds = time.monotonic() - started
        if seconds >= 1:
            log.info("  done in %.0f s", seconds)

    def _warn_if_stale(self, task: Task) -> bool:
        """Warn if an output that is used as it is would be made differently now. Return whether it is up to date."""
        name = self._name(task)
        if obstacle := self._waits_for(task):
            log.warning("%s is used as it is, unchecked: it needs %s", name, obstacle)
            return False
        try:
            changed = task.changes_since(recorded_inputs(task.path) or {}, task.versioned(task.inputs()))
        except InputError as error:
            log.warning("%s is used as it is, unchecked: %s", name, error)
            return False
        if changed:
            message = "%s is stale, but is used as it is; changed: %s. Start at --stage %d to rebuild it."
            log.warning(message, name, some_of(changed), self.graph.stage_number(task))
        return not changed

    def _waits_for(self, task: Task) -> str | None:
        """What must happen before the task's inputs can be known, if anything."""
        for dependency in self.graph.dependencies(task):
            if dependency.path in self._pending:
                return self._name(dependency)
        return task.missing_download and f"fetching {task.missing_download}"

    def _is_selected(self, task: Task) -> bool:
        return self.graph.stage_number(task) >= self.first_stage

    def _context_for(self, task: Task) -> Context:
        root = self.graph.own_root(task) or self.context.root
        return replace(self.context, root=root, force=self.context.force and self._is_selected(task))

    def _name(self, task: Task) -> str:
        return str(task.path.relative_to(self.context.root))

    def _line(self, task: Task, status: str) -> str:
        number = self.graph.stage_number(task)
        return f"[{number} {self.graph.stages[number]}] {self._name(task)}: {status}"

    @contextmanager
    def _naming_stage(self, task: Task) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError, OSError) as error:
            number = self.graph.stage_number(task)
            error.add_note(f"stage {number} ({self.graph.stages[number]})")
            raise
