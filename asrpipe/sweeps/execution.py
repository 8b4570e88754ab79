"""Running a sweep's experiments side by side, each in a process of its own."""

import logging
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from multiprocessing.connection import Connection, wait
from traceback import format_exc

from asrpipe.config.experiment import Config
from asrpipe.errors import InputError, RunError
from asrpipe.pipeline.execution import check_plan, run_plan
from asrpipe.pipeline.experiment import plan_experiment
from asrpipe.progress import log, log_to_console
from asrpipe.sweeps.runs import SweepRun, describe
from asrpipe.workers import ChildProcess, available_cores

LOCAL_JOBS = 4  # by default at most, since each takes its own memory
CLUSTER_JOBS = 16
_SECONDS_TO_STOP = 5  # which a run gets after Ctrl-C, before it is told again


def check_runs(runs: Sequence[SweepRun]) -> None:
    """Refuse whatever `asrpipe run` would refuse of any of them before it starts."""
    for run in runs:
        try:
            check_plan(plan_experiment(run.config))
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
    jobs = min(jobs or (min(LOCAL_JOBS, available_cores()) if is_local else CLUSTER_JOBS), len(runs))
    waiting = deque(runs)
    running: dict[Connection, tuple[SweepRun, ChildProcess]] = {}
    errors = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                run = waiting.popleft()
                log.info("[%d/%d] %s: its log is %s", len(runs) - len(waiting), len(runs), run.name, run.folder.run_log)
                process = ChildProcess(_run, _with_share_of_cores(run, jobs), name=run.name)
                running[process.pipe] = run, process
            ready = wait(list(running))
            for pipe in [pipe for pipe in running if pipe in ready]:
                run, process = running.pop(pipe)
                if error := _outcome(process):
                    log.warning("%s failed: %s", run.name, error)
                    errors[run.name] = error
    finally:
        _stop([process for _, process in running.values()])
    return errors


def _with_share_of_cores(run: SweepRun, jobs: int) -> Config:
    """A run that has begun keeps its number of threads, which its exact result depends on."""
    config, cores = run.config, max(1, available_cores() // jobs)
    train = config.train
    if config.executor.type == "local" and train.threads is None and not run.folder.has_begun_training:
        train = train.model_copy(update={"threads": max(1, cores // train.processes)})
    return config.model_copy(update={"nj": config.nj or cores, "train": train})


def _outcome(process: ChildProcess) -> str | None:
    """Wait for a run to end, and return its error if it had one."""
    try:
        return process.pipe.recv()
    except EOFError:
        return f"its process died ({process.describe_exit()}). If memory ran out, use fewer --jobs."
    finally:
        process.kill()


def _stop(processes: Sequence[ChildProcess]) -> None:
    """Let each save its training. Ctrl-C in a terminal has reached them too, but that of a notebook has not."""
    for process in processes:
        if not process.pipe.poll(_SECONDS_TO_STOP):
            process.request_stop()
    for process in processes:
        _outcome(process)


def _run(parent: Connection, config: Config) -> None:
    """The main function of a run's process. It sends the parent None or its error, and logs only to its own file."""
    error = None
    log_to_console()
    try:
        with redirect_stderr(StringIO()):
            run_plan(plan_experiment(config))
    except (InputError, RunError, OSError) as known:
        error = str(known)
    except KeyboardInterrupt:
        error = "it was interrupted"
    except Exception:
        error = format_exc()
    parent.send(error)
