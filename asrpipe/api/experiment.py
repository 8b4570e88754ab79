"""Experiments from Python."""

import logging
import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrpipe.config.layers import Overrides
from asrpipe.config.load import load_config
from asrpipe.errors import InputError, require_full_install
from asrpipe.files import read_json
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.execution import LAST_STAGE, run_plan
from asrpipe.pipeline.experiment import plan_experiment
from asrpipe.pipeline.stages import stage_number
from asrpipe.progress import log, log_to_console
from asrpipe.training.torchrun import launcher_for_this_process

# File locks do not keep the threads of one process apart, and torch's seed and thread count are the whole process's.
_one_run_at_a_time = threading.Lock()


class Result(dict[str, Any]):
    """One row of results.json, or of a sweep's. Its fields are keys and also attributes: `row.wer`, or `row["del"]`."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        if name in ("lm_weight", "word_penalty"):  # a greedy decoder has none
            return None
        raise AttributeError(f"a result has no field '{name}', only {', '.join(self)}")


class Experiment:
    """A config with its overrides, ready to run as `asrpipe run` would run it.

        for row in Experiment("hybrid", {"data.train": "data/train", "data.dev": "data/dev"}).run():
            print(row.set, row.decoder, row.wer)

    Args:
        config: A YAML file, or the name of a shipped config.
        overrides: Values by dotted key: numbers, texts, paths, lists, dicts, None, or a plug-in class. Relative
            paths count from the working directory as it is now.

    Raises:
        InputError: Here or in `run`, wherever the command would exit with status 2.
    """

    def __init__(self, config: str | os.PathLike[str], overrides: Overrides | None = None) -> None:
        check_arguments(config, overrides)
        require_full_install("running an experiment")
        show_progress_unless_configured()
        self._config = load_config(os.fspath(config), overrides or {})

    @property
    def exp_dir(self) -> Path:
        """The experiment's folder, which `Transcriber` takes as a model."""
        return self._config.exp_dir

    def run(
        self, *, stage: int | str = 0, stop_stage: int | str = LAST_STAGE, force: bool = False, dry_run: bool = False
    ) -> list[Result]:
        """Bring the stages up to date, and return the rows of results.json. The arguments are the command's options.

        The list is empty if the run does not reach the last stage. A run that fails for another reason than its
        input raises RunError or OSError.
        """
        first, last = stage_number(stage, "--stage"), stage_number(stop_stage, "--stop-stage")
        if first > last:
            raise InputError(f"--stage {first} is after --stop-stage {last}. Swap them.")
        with _one_run_at_a_time, launcher_for_this_process() as launcher:
            if launcher is None:  # a further rank of torchrun, which has done its part
                return []
            plan = plan_experiment(self._config, launcher, first if force else None)
            run_plan(plan, first, last, force, dry_run)
        if dry_run or last < LAST_STAGE:
            return []
        return [Result(row) for row in read_json(ExperimentFolder(self.exp_dir).results_json)]


def check_arguments(config: object, overrides: object) -> None:
    if not isinstance(config, str | os.PathLike):
        raise InputError(f"a config is a YAML file or a name such as 'ctc', but got {config!r}. Put keys second.")
    is_command_line = isinstance(overrides, list | tuple) and all(isinstance(text, str) for text in overrides)
    if not (overrides is None or isinstance(overrides, Mapping) or is_command_line):
        raise InputError(f"overrides must be a dict, such as {{'train.epochs': 5}}, but got {overrides!r}.")


def show_progress_unless_configured() -> None:
    """Print the log as the command does, unless the program has set up logging for itself."""
    if not log.hasHandlers():
        log_to_console(log.level or logging.INFO)
