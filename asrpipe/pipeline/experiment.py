"""Running a plan in its folder: the lock, the log, and the record of how it was run."""

import json
import platform
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path

from asrpipe import __version__
from asrpipe.config.experiment import Config
from asrpipe.config.yaml_text import dump_yaml
from asrpipe.errors import InputError
from asrpipe.files import locked, write_text
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.runner import Runner
from asrpipe.pipeline.score import Score
from asrpipe.pipeline.task import STAGES, Context
from asrpipe.pipeline.train import SettingsChanged
from asrpipe.progress import log_to_file
from asrpipe.workers import available_cores

_LIBRARIES = ("torch", "torch-xla", "numpy", "numba", "kaldifst", "kaldialign", "kaldi-native-io", "soundfile", "soxr")


def run_plan(
    plan: Plan, first_stage: int = 0, last_stage: int = len(STAGES) - 1, force: bool = False, dry_run: bool = False
) -> str:
    """Returns the table of results, if the run went that far."""
    config, tasks = plan.config, plan.tasks(last_stage)
    runner = Runner(plan.root, Context(config.cache_dir, config.nj or available_cores(), force), first_stage, dry_run)
    runner.check(tasks)
    with nullcontext() if dry_run else _opened(config):
        for task in tasks:
            runner.run(task)
        return tasks[-1].publish() if isinstance(tasks[-1], Score) and not dry_run else ""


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
    with locked(config.exp_dir / ".lock", refuse), log_to_file(config.exp_dir / "log/run.log"):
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
