"""The checkpoint file: weights, with the card that is needed to use them on another machine."""

import hashlib
import io
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from asrpipe import __version__
from asrpipe.config.encoders import PRETRAINED_ENCODERS
from asrpipe.config.experiment import Config
from asrpipe.errors import InputError, check_version, short_reason
from asrpipe.files import atomic_file, open_input
from asrpipe.files.kinds import CHECKPOINT, wrong_kind_message
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.layout import FINAL_CHECKPOINT, ExperimentFolder
from asrpipe.models.model import Model
from asrpipe.models.pretrained import stored_blueprint
from asrpipe.plugins.loader import ClassLoader
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.card import ModelCard

FORMAT_VERSION = 2

Checkpoint = dict[str, Any]
StateDict = dict[str, torch.Tensor]


class DamagedCheckpoint(InputError):
    """A file that is cut short, corrupted, or no checkpoint at all."""


def make_checkpoint(card: ModelCard, weights: StateDict, step: int, epoch: int) -> Checkpoint:
    return {
        "format_version": FORMAT_VERSION,
        "asrpipe_version": __version__,
        "model": dict(weights),
        "step": step,
        "epoch": epoch,
        "config": card.config.as_dict(),
        "units": card.units.as_dict(),
        "hmms": card.hmms and card.hmms.as_dict(),
        "feature_stats": torch.from_numpy(card.feature_stats),
        "plugin_code": card.code and card.code.as_dict(),
    }


def card_of(checkpoint: Checkpoint) -> ModelCard:
    hmms = checkpoint.get("hmms")
    code = checkpoint.get("plugin_code")
    return ModelCard(
        Config.model_validate(checkpoint["config"]),
        Units.from_dict(checkpoint["units"]),
        checkpoint["feature_stats"].numpy(),
        Hmms.from_dict(hmms) if hmms else None,
        PluginCode.from_dict(code, "the checkpoint's plug-in code") if code else None,
    )


def build_model(card: ModelCard, loader: ClassLoader, weights: StateDict | None = None) -> Model:
    """The network that a card describes, on the CPU. Without `weights`, it is freshly initialised."""
    config = card.config.model
    if weights and isinstance(config.encoder, PRETRAINED_ENCODERS):  # so that it is rebuilt without the hub
        encoder = config.encoder.model_copy(update={"blueprint": stored_blueprint(weights)})
        config = config.model_copy(update={"encoder": encoder})
    num_classes = {kind: len(classes.symbols) for kind, classes in card.classes.items()}
    label_subsampling = card.hmms.subsampling if card.hmms else 1
    model = Model(config, card.input_dim, num_classes, label_subsampling, loader)
    if weights:
        try:
            model.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(
                f"the checkpoint's weights do not fit the network that its config and plug-in code build: "
                f"{short_reason(error)} Use the code that it was trained with."
            ) from None
    return model


def weights_digest(checkpoint: Checkpoint) -> str:
    """A hash of the weights' names and values."""
    hasher = hashlib.sha256()
    for name, tensor in checkpoint["model"].items():
        hasher.update(name.encode())
        hasher.update(tensor.detach().contiguous().numpy())
    return hasher.hexdigest()


def write_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    # Through memory, because torch.save hides a full disk behind an error of its own.
    buffer = io.BytesIO()
    torch.save(tree_map_only(torch.Tensor, torch.Tensor.cpu, checkpoint), buffer)
    with atomic_file(path) as file:
        file.write(buffer.getbuffer())


def read_checkpoint(path: Path) -> Checkpoint:
    """Read tensors and plain values only, so that no code in the file is run."""
    with open_input(path) as file:
        head = file.peek()
        is_intact = False
        try:
            is_intact = zipfile.ZipFile(file).testzip() is None  # torch.load checks no checksums
            file.seek(0)
            checkpoint = torch.load(file, "cpu", weights_only=True) if is_intact else None
        except Exception:
            checkpoint = None
    if not isinstance(checkpoint, dict) or "format_version" not in checkpoint:
        raise DamagedCheckpoint(f"{path}: {_why_unreadable(path, head, is_intact)}")
    check_version(checkpoint["format_version"], FORMAT_VERSION, path)
    return checkpoint


def _why_unreadable(path: Path, head: bytes, is_intact: bool) -> str:
    """What is wrong with a file that gave no checkpoint, and what to do. An intact file has passed its checksums."""
    problem = "this is not a whole asrpipe checkpoint."
    if path.name == FINAL_CHECKPOINT and ExperimentFolder.of_checkpoint(path):
        return f"{problem} Run its experiment again (without --force), which remakes it from the epochs."
    if message := wrong_kind_message(head, CHECKPOINT.name):
        return message
    if is_intact:
        return "this is a PyTorch checkpoint, but not one of asrpipe's. Give an experiment, a final.pt, or hf:FOLDER."
    return f"{problem} Copy it again, or use another."
