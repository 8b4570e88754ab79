"""Running a sweep's experiments side by side, each in a process of its own."""

import logging
import os
import signal
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from logging.handlers import BufferingHandler
from multiprocessing.connection import Connection, wait
from traceback import format_exc

from asrpipe.config.experiment import Config
from asrpipe.errors import InputError, RunError, SettingsChanged
from asrpipe.pipeline.execution import check_plan, run_plan
from asrpipe.pipeline.experiment import plan_experiment
from asrpipe.processes import ChildProcess, handling_stop_signals
from asrpipe.progress import log, log_to_console
from asrpipe.sweeps.runs import SweepRun, describe
from asrpipe.workers import available_cores

LOCAL_JOBS = 4  # by default at most, since each takes its own memory
CLUSTER_JOBS = 16
_SECONDS_TO_STOP = 2  # a terminal's Ctrl-C reaches the runs too, and they get this long before they are told


def check_runs(runs: Sequence[SweepRun]) -> None:
    """Refuse whatever `asrpipe run` would refuse of any of them before it starts."""
    for run in runs:
        try:
            check_plan(plan_experiment(run.config))
        except SettingsChanged as error:
            raise InputError(f"{error} A sweep has no --force: delete the run's folder instead.") from None
        except InputError as error:
            raise InputError(f"with {describe(run.settings)}: {error}") from None


@contextmanager
def without_repeated_messages() -> Iterator[None]:
    """Log each message once inside the block, since most runs have the same to say."""
    seen = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_seen = record.getMessage() in seen
        seen.add(record.getMessage())
        return not was_seen

    log.addFilter(is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


def execute_runs(runs: Sequence[SweepRun], jobs: int | None) -> dict[str, str]:
    """Bring every run up to date, `jobs` at a time. Return the error of each that failed, by its name."""
    is_local = all(run.config.executor.type == "local" for run in runs)
    jobs = jobs or (min(LOCAL_JOBS, available_cores()) if is_local else CLUSTER_JOBS)
    untrained = sum(not run.folder.final_checkpoint.exists() for run in runs)
    cores = max(1, available_cores() // max(1, min(jobs, untrained)))
    waiting = deque(runs)
    running: dict[Connection, tuple[SweepRun, ChildProcess]] = {}
    errors = {}
    with _stopping_together(running):
        while waiting or running:
            while waiting and len(running) < jobs:
                run = waiting.popleft()
                log.info("[%d/%d] %s: its log is %s", len(runs) - len(waiting), len(runs), run.name, run.folder.run_log)
                process = ChildProcess(_run, _with_cores(run, cores), name=run.name)
                running[process.pipe] = run, process
            ready = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ready]:
                run, process = running.pop(pipe)
                error, warnings = _outcome(process)
                for warning in warnings:
                    log.warning("%s", warning)
                if error:
                    log.warning("%s failed: %s", run.name, error)
                    errors[run.name] = error
    return errors


def _with_cores(run: SweepRun, cores: int) -> Config:
    """A run that has begun keeps its number of threads, which its exact result depends on."""
    config, train = run.config, run.config.train
    has_own_threads = train.threads or "OMP_NUM_THREADS" in os.environ or run.folder.has_begun_training
    if config.executor.type == "local" and not has_own_threads:
        train = train.model_copy(update={"threads": max(1, cores // train.processes)})
    return config.model_copy(update={"nj": config.nj or cores, "train": train})


def _outcome(process: ChildProcess) -> tuple[str | None, list[str]]:
    """Wait for a run to end, and return its error if it had one, and its warnings."""
    try:
        return process.pipe.recv()
    except EOFError:
        return f"its process died ({process.describe_exit()}). If memory ran out, use fewer --jobs.", []
    finally:
        process.kill()


@contextmanager
def _stopping_together(running: Mapping[Connection, tuple[SweepRun, ChildProcess]]) -> Iterator[None]:
    """Take every stop signal for Ctrl-C, and then let the runs that are still going save their training."""
    try:
        with handling_stop_signals(signal.default_int_handler):
            yield
    finally:
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for pipe, (_, process) in running.items():
            if not pipe.poll(max(0, deadline - time.monotonic())):
                process.request_stop()
        for _, process in running.values():
            _outcome(process)


def _run(parent: Connection, config: Config) -> None:
    """The main function of a run's process. It logs only to its own file, and sends the parent its outcome."""
    error = None
    log_to_console()
    warnings = BufferingHandler(capacity=sys.maxsize)
    warnings.setLevel(logging.WARNING)
    try:
        with redirect_stderr(StringIO()):
            plan = plan_experiment(config)  # the parent has given the warnings of planning
            log.addHandler(warnings)
            run_plan(plan)
    except (InputError, RunError, OSError) as known:
        stages = [f"in {note}: " for note in getattr(known, "__notes__", ()) if note.startswith("stage")]
        error = "".join([*stages, str(known)])
    except KeyboardInterrupt:
        error = "it was interrupted"
    except Exception:
        error = format_exc()
    parent.send((error, [record.getMessage() for record in warnings.buffer]))
