"""Checking plug-in code against an experiment of release 0.1, whose checkpoints do not say what their code was."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asrpipe.errors import InputError
from asrpipe.files import read_json
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.layout import ExperimentFolder
from asrpipe.plugins.source import PluginCode, locate_module
from asrpipe.progress import log
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workflow.record import hash_of, hash_of_files, recorded_inputs

SCORE_TOLERANCE = 0.01  # in nats; batching and the device change the scores by far less


def check_unrecorded_code(system: TrainedSystem, final_system: Callable[[], TrainedSystem]) -> None:
    """If a plug-in's file is newer than the training, the final model must still give its stored scores."""
    if system.card.code is not None or system.experiment is None:
        return
    folder = system.experiment.folder
    started = os.path.getmtime(folder.training_start) if folder.training_start.exists() else 0
    specs = map(locate_module, PluginCode.read(system.config.model.plugin_classes).modules)
    newer = [spec.origin for spec in specs if spec and spec.origin and os.path.getmtime(spec.origin) > started]
    if not newer:
        return
    dev = Path(system.config.data.dev or "").name  # release 0.1 needed the key
    if not _has_current_scores(folder, dev):
        message = "%s is newer than the training of %s, which kept no code to compare with. It is taken to be the same"
        log.warning(message, newer[0], system.name)
        return
    final = final_system()
    key, scores = next(final.main_scores(final.open_store(folder.features(dev))))
    scp = read_json(folder.logits(dev) / "scores.json")["scp"][final.config.model.main_head_name]
    stored = MatrixTable(folder.logits(dev) / scp)[key]
    if scores.shape != stored.shape or not np.allclose(scores, stored, rtol=0, atol=SCORE_TOLERANCE):
        raise InputError(
            f"{system.name} was trained with other code than {newer[0]} has now: it no longer gives the scores in "
            f"{folder.logits(dev)}. Restore that file, or train again."
        )


def _has_current_scores(folder: ExperimentFolder, dev: str) -> bool:
    """Whether the stored scores of the dev set are those of the present final.pt on the present features."""
    scored = recorded_inputs(folder.logits(dev))
    if scored is None or not folder.final_checkpoint.exists():
        return False
    same_features = scored["features"] == hash_of(recorded_inputs(folder.features(dev)))
    return same_features and scored["checkpoint"] == hash_of_files(folder.final_checkpoint)
