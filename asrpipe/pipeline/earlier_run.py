"""The training run whose checkpoints are in an experiment's folder already, and what it was started with."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from asrpipe.errors import InputError, check_version
from asrpipe.features.signature import statistics_of
from asrpipe.files import file_digest, read_json, write_json
from asrpipe.layout import FINAL_CHECKPOINT, LAST_CHECKPOINT, PREVIOUS_CHECKPOINT, ExperimentFolder
from asrpipe.pipeline.training_sources import Sources
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.experiment import CODE_INPUT
from asrpipe.recognition.origin import mark_as_made_here, was_trained_here
from asrpipe.workflow.record import Inputs, add_to_record, read_record

START_VERSION = 1
_FINAL_DIGEST = "final_digest"  # in the record of the checkpoints' folder


@dataclass(frozen=True)
class EarlierRun:
    """A run that has saved weights, whether or not it has finished.

    Release 0.1 stored neither its sources nor its plug-in code. For such a run, `recover_sources` gives what the
    outputs that it read can still tell, and `complete_records` stores what was missing.
    """

    folder: ExperimentFolder
    inputs: Inputs
    stored_sources: Sources | None
    recover_sources: Callable[[Inputs], Sources]

    @classmethod
    def find(cls, folder: ExperimentFolder, recover_sources: Callable[[Inputs], Sources]) -> Self | None:
        if not (_saved_checkpoints(folder) and folder.training_start.exists()):
            return None
        record = read_json(folder.training_start)
        check_version(record["version"], START_VERSION, folder.training_start)
        return cls(folder, record["inputs"], record.get("sources"), recover_sources)

    @property
    def epochs(self) -> int:
        return self.inputs["train"]["epochs"]

    @cached_property
    def sources(self) -> Sources:
        """Its sources. They are first asked for while the plan is checked, before any output is replaced."""
        if self.stored_sources is not None:
            return self.stored_sources
        sources = self.recover_sources(self.inputs)
        if self._checkpoint:
            statistics = statistics_of(self._checkpoint["feature_stats"].numpy())
            sources["train"] = sources.get("train", {}) | {"statistics": statistics, "features": None}
        return sources

    @cached_property
    def _checkpoint(self) -> dict[str, Any] | None:
        """The path, statistics and config of one of its checkpoints, if any is whole."""
        from asrpipe.inference.checkpoint import DamagedCheckpoint, read_checkpoint

        for path in _saved_checkpoints(self.folder):
            try:
                checkpoint = read_checkpoint(path)
            except DamagedCheckpoint:
                continue
            return {"path": path, "feature_stats": checkpoint["feature_stats"], "config": checkpoint["config"]}
        return None

    def require_resumable(self) -> None:
        checkpoints = self.folder.checkpoints
        if not any((checkpoints / name).exists() for name in (LAST_CHECKPOINT, PREVIOUS_CHECKPOINT)):
            raise InputError(f"{checkpoints} has no last.pt to go on from. Use --force, perhaps with train.init.")

    def check_unrecorded_code(self, code: PluginCode) -> None:
        """For a run of release 0.1: refuse plug-in code that visibly is not the one that trained it."""
        if CODE_INPUT not in self.inputs and code.modules and self._checkpoint:
            from asrpipe.inference.loading import load_system

            load_system(self._checkpoint["path"], "cpu")

    def complete_records(self, code: PluginCode) -> None:
        """For a run of release 0.1: keep the plug-in code as it is now, and mark the folder if it was trained here."""
        if CODE_INPUT not in self.inputs and code.modules:
            write_json(self.folder.adopted_code, code.as_dict())
        if self.stored_sources is None and self._checkpoint:
            config = self._checkpoint["config"]  # config.yaml is the present run's by now
            if was_trained_here(self.folder, Path(config["exp_dir"]), Path(config["cache_dir"])):
                mark_as_made_here(self.folder)


def write_start_record(folder: ExperimentFolder, inputs: Inputs, sources: Sources, edition: int) -> None:
    record = {"version": START_VERSION, "edition": edition, "inputs": inputs, "sources": sources}
    write_json(folder.training_start, record)


def final_is_whole(folder: ExperimentFolder) -> bool:
    """Whether final.pt still has the content that it was written with."""
    record = read_record(folder.checkpoints) or {}
    if _FINAL_DIGEST in record:
        return file_digest(folder.final_checkpoint) == record[_FINAL_DIGEST]
    try:  # without a recorded digest, the archive's own checksums must do
        with zipfile.ZipFile(folder.final_checkpoint) as archive:
            return archive.testzip() is None
    except Exception:
        return False


def record_final_digest(folder: ExperimentFolder) -> None:
    if _FINAL_DIGEST not in (read_record(folder.checkpoints) or {}) and final_is_whole(folder):
        add_to_record(folder.checkpoints, **{_FINAL_DIGEST: file_digest(folder.final_checkpoint)})


def _saved_checkpoints(folder: ExperimentFolder) -> list[Path]:
    paths = [folder.checkpoints / name for name in (FINAL_CHECKPOINT, LAST_CHECKPOINT, PREVIOUS_CHECKPOINT)]
    return [path for path in paths if path.exists()]
