"""Weights that a new run takes from another model."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from asrpipe.errors import InputError, some_of
from asrpipe.models.model import Model
from asrpipe.progress import log
from asrpipe.training.checkpoint import ModelCard, read_checkpoint


def warm_start(model: nn.Module, card: ModelCard, path: Path) -> None:
    """Take every weight that has the same name and shape; the heads only if the units are the same too."""
    checkpoint = read_checkpoint(path)
    same_units = checkpoint["units"]["symbols"] == list(card.units.symbols)
    same_units &= (checkpoint.get("hmms") or {}).get("tree") == (card.stored_hmms or {}).get("tree")
    own = model.state_dict()
    fitting = {
        name: tensor
        for name, tensor in checkpoint["model"].items()
        if name in own and own[name].shape == tensor.shape and (same_units or not name.startswith("heads."))
    }
    if not any(name.startswith("encoder.") and tensor.dim() > 1 for name, tensor in fitting.items()):
        raise InputError(f"train.init: no encoder weight of {path} fits this model. Use its model.encoder settings.")
    model.load_state_dict(fitting, strict=False)
    fresh = [name for name in own if name not in fitting]
    log.info("  warm start from %s%s", path, f"; starting afresh: {some_of(fresh)}" if fresh else "")


@torch.no_grad()
def take_published_head(model: Model, card: ModelCard, rows: Mapping[str, tuple[Tensor, Tensor]]) -> None:
    """Each character that a pretrained model's own CTC layer has, in either letter case, starts from its row."""
    output = model.head[model.main_head].output
    for number, symbol in enumerate(card.units.symbols):
        if row := rows.get(symbol) or rows.get(symbol.swapcase()):
            output.weight[number], output.bias[number] = row
