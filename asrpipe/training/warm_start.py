"""`train.init`: weights that a new run takes from another model."""

from pathlib import Path

from torch import nn

from asrpipe.errors import InputError, some_of
from asrpipe.inference.checkpoint import read_checkpoint
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard


def warm_start(model: nn.Module, card: ModelCard, path: Path) -> None:
    """Take every weight that has the same name and shape; the heads' only if the units and the tree are the same."""
    checkpoint = read_checkpoint(path)
    their_tree = (checkpoint.get("hmms") or {}).get("tree")
    our_tree = card.hmms.as_dict()["tree"] if card.hmms else None
    same_classes = checkpoint["units"]["symbols"] == list(card.units.symbols) and their_tree == our_tree
    own = model.state_dict()
    fitting = {
        name: tensor
        for name, tensor in checkpoint["model"].items()
        if name in own and own[name].shape == tensor.shape and (same_classes or not name.startswith("heads."))
    }
    if not any(name.startswith("encoder.") and tensor.dim() > 1 for name, tensor in fitting.items()):
        raise InputError(f"train.init: no encoder weight of {path} fits this model. Use its model.encoder settings.")
    model.load_state_dict(fitting, strict=False)
    fresh = [name for name in own if name not in fitting]
    log.info("  warm start from %s%s", path, f"; starting afresh: {some_of(fresh)}" if fresh else "")
