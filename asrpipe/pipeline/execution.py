"""Running a plan in its folder: the lock, the checks, the log, and the record of how it was run."""

import os
import platform
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from importlib import metadata
from pathlib import Path

from asrpipe import __version__
from asrpipe.config.yaml_text import dump_yaml
from asrpipe.errors import InputError, SettingsChanged
from asrpipe.files import append_json_line, copy_if_different, locked, remove, write_text
from asrpipe.layout import RESULT_FILES, ExperimentFolder
from asrpipe.pipeline.executors import make_executor
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages import STAGES
from asrpipe.pipeline.stages.train import Train, move_checkpoints_aside
from asrpipe.progress import log, log_to_file
from asrpipe.workers import available_cores
from asrpipe.workflow.cache import using_cache
from asrpipe.workflow.runner import Runner
from asrpipe.workflow.squeue import wait_for_earlier_jobs
from asrpipe.workflow.task import Context, Task

LAST_STAGE = len(STAGES) - 1
TRAIN_STAGE = STAGES.index("train")
_LIBRARIES = ("torch", "torch-xla", "numpy", "numba", "kaldifst", "kaldialign", "kaldi-native-io", "soundfile", "soxr")


def run_plan(
    plan: Plan, first_stage: int = 0, last_stage: int = LAST_STAGE, force: bool = False, dry_run: bool = False
) -> None:
    """Check the whole plan, and only then write anything. A dry run prints what would be done."""
    config, folder = plan.config, plan.folder
    runner = _runner(plan, first_stage, last_stage, force, dry_run)
    if dry_run:
        runner.check()
        runner.explain()
        return
    _require_writable_folders(plan)
    with ExitStack() as stack:
        # A folder that is in use must not be read. But taking the lock of a new folder would already make it.
        has_run_before = folder.lock.exists()
        if has_run_before:
            stack.enter_context(_exclusive(folder))
        runner.check()
        stops_before_a_model = last_stage < TRAIN_STAGE and folder.training_start.exists()
        keeps_config = stops_before_a_model and _training_would_refuse(plan, runner)
        if not has_run_before:
            stack.enter_context(_exclusive(folder))
            _keep_users_files(folder)
        stack.enter_context(log_to_file(folder.run_log))
        stack.enter_context(using_cache(config.cache_dir, folder.root))
        for earlier in plan.earlier_rounds:
            stack.enter_context(using_cache(config.cache_dir, earlier.exp_dir))
            write_text(ExperimentFolder(earlier.exp_dir).config, dump_yaml(earlier.as_dict()))
        _record_command(folder.command_log)
        if keeps_config:
            runner.run()
        else:
            _run_with_saved_config(plan, runner)


def check_plan(plan: Plan) -> None:
    """Refuse what `run_plan` would refuse before it writes anything."""
    _require_writable_folders(plan)
    _runner(plan, 0, LAST_STAGE, force=False, dry_run=True).check()


def _runner(plan: Plan, first_stage: int, last_stage: int, force: bool, dry_run: bool) -> Runner:
    config, folder = plan.config, plan.folder
    executor = make_executor(config.executor, folder, config.nj or available_cores())
    context = Context(folder.root, config.cache_dir, executor, force, dry_run)
    return Runner(plan.tasks, context, first_stage, last_stage)


def _require_writable_folders(plan: Plan) -> None:
    _require_writable(plan.folder.root, "Name another exp_dir, or for an evaluation another --out.")
    _require_writable(plan.config.cache_dir, "Name another cache_dir.")


def _trains_or_teaches(task: Task) -> bool:
    from asrpipe.pipeline.stages.selection import TaughtSelection  # it imports numba

    return isinstance(task, Train | TaughtSelection)


def _move_every_round_aside(plan: Plan) -> None:
    """If the forced run is interrupted, the next one must not take the later rounds for finished."""
    for folder in (*(ExperimentFolder(config.exp_dir) for config in plan.earlier_rounds), plan.folder):
        move_checkpoints_aside(folder)
        move_checkpoints_aside(folder.first_model)


def _require_writable(path: Path, advice: str) -> None:
    nearest_existing = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    if not nearest_existing.is_dir():
        raise InputError(f"cannot make the folder {path}: {nearest_existing} is not a folder. {advice}")
    if not os.access(nearest_existing, os.W_OK):
        raise InputError(f"cannot write to {path}, since you may not write in {nearest_existing}. {advice}")


@contextmanager
def _exclusive(folder: ExperimentFolder) -> Iterator[None]:
    """Hold the folder's lock, once the jobs that an earlier command left behind have ended."""

    def refuse() -> None:
        raise InputError(f"{folder.root} is in use by another asrpipe process. Wait for it, or use another exp_dir.")

    with locked(folder.lock, refuse):
        wait_for_earlier_jobs(folder.root, folder.job_logs)
        if folder.training_lock.exists():
            with locked(folder.training_lock, lambda: log.info("waiting for the training job of an earlier command")):
                pass
        yield


def _keep_users_files(folder: ExperimentFolder) -> None:
    """No run has been here, so a file with the name of one of our outputs is the user's own."""
    for path in (folder.config, folder.text_map, *(folder.root / name for name in RESULT_FILES)):
        if path.is_file() and not folder.checkpoints.exists():
            kept = path.with_name(f"{path.name}.orig")
            copy_if_different(path, kept)
            log.warning("this run writes its own %s, so yours is kept as %s", path.name, kept)


def _training_would_refuse(plan: Plan, runner: Runner) -> bool:
    """A run that stops before training may be a step towards `--force`, so it only draws a warning.

    But the stored config must stay the model's own: it tells `evaluate` which set was kept out of training.
    """
    context = replace(runner.context, force=False, dry_run=True)
    try:
        Runner(plan.tasks, context, runner.first_stage, TRAIN_STAGE).check()
    except SettingsChanged as refusal:
        log.warning(
            "this run leaves %s as it is, and may replace graphs that the trained model needs, since %s",
            plan.folder.config.name,
            refusal,
        )
        return True
    except InputError:
        return True  # whatever else is wrong with the later stages is for the run that reaches them to say
    return False


def _run_with_saved_config(plan: Plan, runner: Runner) -> None:
    """If bad input shows only while the stages before training run, the earlier config is put back."""
    folder = plan.folder
    earlier_config = folder.config.read_text("utf-8") if folder.config.exists() else None
    write_text(folder.config, dump_yaml(plan.config.as_dict()))

    has_old_rounds = plan.round is not None and plan.forces(STAGES[0])

    def before_task(task: Task) -> None:
        nonlocal earlier_config, has_old_rounds
        if has_old_rounds and _trains_or_teaches(task):
            _move_every_round_aside(plan)
            earlier_config, has_old_rounds = None, False
        if plan.tasks.stage_number(task) >= TRAIN_STAGE:
            earlier_config = None
            # If this run fails from here on, the last one's results must not pass for its own.
            for name in RESULT_FILES:
                remove(folder.root / name)

    try:
        runner.run(before_task)
    except InputError:
        if earlier_config is not None:
            write_text(folder.config, earlier_config)
        raise


def _record_command(path: Path) -> None:
    versions = {"asrpipe": __version__, "python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    record = {
        "time": datetime.now().astimezone().isoformat(timespec="seconds"),
        "command": shlex.join(sys.orig_argv),
        "directory": str(Path.cwd()),
        "versions": versions,
    }
    append_json_line(path, record)
