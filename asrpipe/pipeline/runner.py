"""Deciding which tasks must run, saying why, and running them."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from asrpipe.errors import InputError, RunError, some_of
from asrpipe.files import remove
from asrpipe.pipeline.record import Inputs, changes, recorded_inputs
from asrpipe.pipeline.task import RESULT_FILES, STAGES, Context, Task
from asrpipe.progress import log


@dataclass
class Runner:
    context: Context
    first_stage: int = 0
    dry_run: bool = False
    _would_change: list[Path] = field(default_factory=list)

    def check(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            task.check_place()
            if self._is_selected(task) or recorded_inputs(task.path) is None:
                task.check()

    def run(self, task: Task) -> None:
        try:
            recorded = recorded_inputs(task.path)
            if recorded is not None and not self._is_selected(task):
                self._warn_if_stale(task, recorded)
            else:
                self._bring_up_to_date(task, recorded)
        except (InputError, RunError, OSError) as error:
            error.add_note(f"stage {STAGES.index(task.stage)} ({task.stage})")
            raise

    def _bring_up_to_date(self, task: Task, recorded: Inputs | None) -> None:
        context = replace(self.context, force=self.context.force and self._is_selected(task))
        if self.dry_run and (waits_for := self._waits_for(task)):
            self._would_run(task, f"{'would run' if recorded is None else 'may run'} after {waits_for}")
            return
        if task.must_fetch:
            task.fetch(context)
        inputs = task.inputs()
        if not (reason := "--force" if context.force else task.why_run(recorded, inputs)):
            self._say(task, "up to date")
            return
        in_cache = task.shared and not context.force and recorded_inputs(task.home(inputs, context)) is not None
        if self.dry_run:
            self._would_run(task, f"would {'be taken from the cache' if in_cache else 'run'}: {reason}")
            return
        self._say(task, "found in the cache" if in_cache else f"running ({reason})")
        if STAGES.index(task.stage) >= STAGES.index("train"):
            for name in RESULT_FILES:  # if this run fails, the last one's results must not pass for its own
                remove(self.context.exp_dir / name)
        started = time.monotonic()
        task.make(inputs, context)
        if (seconds := time.monotonic() - started) >= 1:
            log.info("  done in %.0f s", seconds)

    def _warn_if_stale(self, task: Task, recorded: Inputs) -> None:
        try:
            if self._waits_for(task):
                raise InputError(f"it needs {self._waits_for(task)}")
            changed = changes(recorded, task.inputs())
        except InputError as error:
            log.warning("%s is used as it is, unchecked: %s", self._name(task.path), error)
            return
        if changed:
            log.warning(
                "%s is stale, but is used as it is; changed: %s. Start at --stage %d to rebuild it.",
                *(self._name(task.path), some_of(changed.values()), STAGES.index(task.stage)),
            )

    def _waits_for(self, task: Task) -> str | None:
        if task.must_fetch:
            return "fetching the corpus"
        pending = (path for path in self._would_change for need in task.needs() if need.is_relative_to(path))
        return next(map(self._name, pending), None)

    def _would_run(self, task: Task, verdict: str) -> None:
        self._would_change.append(task.path)
        self._say(task, verdict)

    def _is_selected(self, task: Task) -> bool:
        return STAGES.index(task.stage) >= self.first_stage

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.context.exp_dir))

    def _say(self, task: Task, verdict: str) -> None:
        line = f"[{STAGES.index(task.stage)} {task.stage}] {self._name(task.path)}: {verdict}"
        if self.dry_run:
            print(line)
        else:
            log.info("%s", line)
