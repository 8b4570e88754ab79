"""`train.init`: weights that a new run takes from another model."""

from pathlib import Path

from torch import Tensor

from asrpipe.errors import InputError, some_of
from asrpipe.inference.checkpoint import Checkpoint, card_of, read_checkpoint
from asrpipe.inference.published import take_published_head
from asrpipe.models.model import Model
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard


def warm_start(model: Model, card: ModelCard, path: Path) -> None:
    """Take every weight that has the same name and shape; the heads' only if the units and the tree are the same.

    With other characters or phones, the main CTC head still takes the rows of those that both models have.
    """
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
    if not same_classes and (rows := _rows_of_same_kind(checkpoint, card)):
        take_published_head(model, card.units, rows)
        new_units = [symbol for symbol in card.units.symbols if not rows.keys() & {symbol, symbol.swapcase()}]
        fresh = [name for name in fresh if not name.startswith(f"heads.{model.main_head.name}.output.")] + new_units
    log.info("  warm start from %s%s", path, f"; starting afresh: {some_of(fresh)}" if fresh else "")


def _rows_of_same_kind(checkpoint: Checkpoint, card: ModelCard) -> dict[str, tuple[Tensor, Tensor]]:
    """The weights and the bias of each unit in the checkpoint's main head, if both models predict units of one kind."""
    theirs = card_of(checkpoint)
    predict_units = all(model.config.model.main_head.label_kind == "units" for model in (theirs, card))
    layer = f"heads.{theirs.config.model.main_head_name}.output"
    weights, biases = (checkpoint["model"].get(f"{layer}.{name}") for name in ("weight", "bias"))
    if not predict_units or theirs.units.kind != card.units.kind or weights is None or biases is None:
        return {}
    return dict(zip(theirs.units.symbols, zip(weights, biases, strict=True), strict=False))
