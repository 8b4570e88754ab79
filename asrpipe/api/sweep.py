"""Sweeps from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asrpipe.api.experiment import Result, check_arguments, show_progress_unless_configured
from asrpipe.config.layers import Overrides, override_layer
from asrpipe.errors import InputError, RunError, require_full_install
from asrpipe.layout import ExperimentFolder
from asrpipe.sweeps.execution import check_runs, execute_runs, without_repeated_messages
from asrpipe.sweeps.results import list_in_tensorboard, write_results
from asrpipe.sweeps.runs import plan_runs


class Sweep:
    """An experiment for each combination of some settings, ready to run as `asrpipe sweep` would run them.

        for row in Sweep("demo", {"model.encoder.dim": [64, 96], "seed": range(3)}, {"exp_dir": "exp/dim"}).run():
            print(row.settings, row.set, row.decoder, row.wer)

    Args:
        config: A YAML file, or the name of a shipped config.
        vary: The values to try, by dotted key.
        overrides: The settings that all runs share, as for an `Experiment`.

    Raises:
        InputError: Here or in `run`, before any run starts, if one of them would be refused.
    """

    def __init__(
        self, config: str | os.PathLike[str], vary: Mapping[str, Any], overrides: Overrides | None = None
    ) -> None:
        check_arguments(config, overrides)
        if not isinstance(vary, Mapping):
            raise InputError(f"vary must be a dict of lists, such as {{'seed': [0, 1]}}, but got {vary!r}.")
        require_full_install("running a sweep")
        show_progress_unless_configured()
        with without_repeated_messages():
            self._runs = plan_runs(os.fspath(config), vary, override_layer(overrides or {}))

    @property
    def exp_dir(self) -> Path:
        """The folder that holds RESULTS.md, and an experiment's folder for each run."""
        return self._runs[0].folder.root.parent

    def run(self, *, jobs: int | None = None) -> list[Result]:
        """Bring every run up to date, `jobs` at a time, and return a row for each setting, set and decoder.

        If some fail, the others go on and RESULTS.md is written. Only then does it raise a RunError.
        """
        if jobs is not None and not (isinstance(jobs, int) and jobs > 0):
            raise InputError(f"jobs must be a whole number above 0, but got {jobs!r}.")
        with without_repeated_messages():
            check_runs(self._runs)
            errors = execute_runs(self._runs, jobs)
        for run in self._runs:
            if run.name not in errors:
                list_in_tensorboard(run)
        rows = write_results(self.exp_dir, self._runs, errors)
        if errors:
            results = ExperimentFolder(self.exp_dir).results_markdown
            raise RunError(f"{len(errors)} of {len(self._runs)} runs failed. {results} has their errors, and the rest.")
        return list(map(Result, rows))
