"""Running a plan in its folder: the lock, the log, and the record of how it was run."""

import json
import platform
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from asrpipe import __version__
from asrpipe.config.experiment import Config
from asrpipe.config.yaml_text import dump_yaml
from asrpipe.errors import InputError
from asrpipe.files import locked, write_text
from asrpipe.pipeline.cache import using_cache
from asrpipe.pipeline.executor import Executor, train_here
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.runner import Runner
from asrpipe.pipeline.score import Score
from asrpipe.pipeline.squeue import wait_for_earlier_jobs
from asrpipe.pipeline.task import STAGES, Context
from asrpipe.pipeline.train import SettingsChanged
from asrpipe.progress import log_to_file
from asrpipe.training.job import TrainJob
from asrpipe.workers import available_cores

_LIBRARIES = ("torch", "torch-xla", "numpy", "numba", "kaldifst", "kaldialign", "kaldi-native-io", "soundfile", "soxr")


def run_plan(
    plan: Plan,
    first_stage: int = 0,
    last_stage: int = len(STAGES) - 1,
    force: bool = False,
    dry_run: bool = False,
    trainer: Callable[[TrainJob], None] = train_here,
) -> str:
    """Returns the table of results, if the run went that far."""
    config, tasks = plan.config, plan.tasks(last_stage)
    runner = Runner(Context(config.cache_dir, plan.root, _executor(config, trainer), force), first_stage, dry_run)
    runner.check(tasks)
    with nullcontext() if dry_run else _opened(config):
        for task in tasks:
            runner.run(task)
        return tasks[-1].publish() if isinstance(tasks[-1], Score) and not dry_run else ""


def _executor(config: Config, trainer: Callable[[TrainJob], None]) -> Executor:
    threads = config.nj or available_cores()
    if config.executor.type == "local":
        return Executor(threads, trainer)
    if trainer is not train_here:
        raise InputError("executor.type: the cluster's job has ranks of its own. Start asrpipe without torchrun.")
    if not find_spec("submitit"):
        raise InputError("executor.type: clusters need submitit. In asrpipe's checkout, run: pip install '.[slurm]'")
    from asrpipe.pipeline.slurm import Slurm

    return Slurm(config.executor, config.exp_dir, threads)


@contextmanager
def _opened(config: Config) -> Iterator[None]:
    def refuse() -> None:
        raise InputError(f"{config.exp_dir} is in use by another asrpipe process. Wait for it, or use another exp_dir.")

    for key, folder in (("exp_dir", config.exp_dir), ("cache_dir", config.cache_dir)):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"{key}: cannot make the folder {folder}: {error.strerror}. Choose another.") from None
    saved = config.exp_dir / "config.yaml"
    with (
        locked(config.exp_dir / ".lock", refuse),
        log_to_file(config.exp_dir / "log/run.log"),
        using_cache(config.cache_dir, config.exp_dir),
    ):
        wait_for_earlier_jobs(config.exp_dir)
        before = saved.read_text("utf-8") if saved.exists() else None
        write_text(saved, dump_yaml(config.as_dict()))
        _record_command(config.exp_dir / "log/runs.jsonl")
        try:
            yield
        except SettingsChanged:
            if before is not None:  # a refused config must not pass for the one that made this folder
                write_text(saved, before)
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
    with open(path, "a", encoding="utf-8") as file:
        file.write(json.dumps(record) + "\n")
