"""The checkpoint file: weights, and all that is needed to use them on another machine."""

import io
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from asrpipe import __version__
from asrpipe.config.experiment import Config
from asrpipe.errors import InputError, check_version
from asrpipe.files import atomic_file, open_input
from asrpipe.lang.classes import Classes, aligned_classes
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.models.model import Model
from asrpipe.models.pretrained import stored_blueprint

FORMAT_VERSION = 1

Checkpoint = dict[str, Any]


class DamagedCheckpoint(InputError):
    pass


@dataclass(frozen=True)
class ModelCard:
    """What a model is: its config, its output classes, and the training set's CMVN statistics."""

    config: Config
    units: Units
    feature_stats: np.ndarray
    hmms: Hmms | None = None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        config, units = Config.model_validate(checkpoint["config"]), Units.from_dict(checkpoint["units"])
        hmms = Hmms.from_dict(checkpoint["hmms"]) if checkpoint.get("hmms") else None
        return cls(config, units, checkpoint["feature_stats"].numpy(), hmms)

    @cached_property
    def classes(self) -> dict[str, Classes]:
        """By kind of labels; the main head's first."""
        return {
            kind: aligned_classes(kind, self.hmms, self.config.align) if self.hmms and kind != "units" else self.units
            for kind in self.config.model.label_kinds
        }

    @property
    def main_classes(self) -> Classes:
        return next(iter(self.classes.values()))

    @cached_property
    def stored_hmms(self) -> dict[str, Any] | None:
        return self.hmms.as_dict() if self.hmms else None

    def new_model(self, weights: dict[str, torch.Tensor] | None = None) -> Model:
        config, input_dim = self.config.model, self.config.features.input_dim(self.feature_stats.shape[1] - 1)
        if weights and config.encoder.type == "pretrained":
            encoder = config.encoder.model_copy(update={"blueprint": stored_blueprint(weights)})
            config = config.model_copy(update={"encoder": encoder})
        counts = {kind: len(classes.symbols) for kind, classes in self.classes.items()}
        model = Model(config, input_dim, counts, self.hmms.subsampling if self.hmms else 1)
        if weights:
            model.load_state_dict(weights)
        return model

    def checkpoint(self, weights: dict[str, torch.Tensor], step: int, epoch: int) -> Checkpoint:
        return {
            "format_version": FORMAT_VERSION,
            "asrpipe_version": __version__,
            "model": dict(weights),
            "step": step,
            "epoch": epoch,
            "config": self.config.as_dict(),
            "units": self.units.as_dict(),
            "hmms": self.stored_hmms,
            "feature_stats": torch.from_numpy(self.feature_stats),
        }


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch.save hides a full disk behind an error of its own.
    buffer = io.BytesIO()
    torch.save(tree_map_only(torch.Tensor, torch.Tensor.cpu, checkpoint), buffer)
    with atomic_file(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    """Tensors and plain values only: no code in the file is run."""
    with open_input(path) as file:
        try:
            intact = zipfile.ZipFile(file).testzip() is None  # torch.load checks no checksums
            file.seek(0)
            checkpoint = torch.load(file, "cpu", weights_only=True) if intact else None
        except Exception:
            checkpoint = None
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise DamagedCheckpoint(f"{path}: this is not a whole asrpipe checkpoint. Copy it again, or use another.")
    check_version(checkpoint["format_version"], FORMAT_VERSION, path)
    return checkpoint
