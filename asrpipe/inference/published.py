"""`hf:NAME`: a published model in the form of our checkpoints, so that all else treats it as any other model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from asrpipe.config.experiment import Config
from asrpipe.errors import InputError
from asrpipe.inference.checkpoint import Checkpoint, build_model, make_checkpoint
from asrpipe.inference.published_whisper import names_whisper, stand_in_weights, whisper_sections
from asrpipe.lang.units import BLANK, WORD_END, Units
from asrpipe.models.model import Model
from asrpipe.models.pretrained_files import published_head
from asrpipe.plugins.loader import ClassLoader
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.card import ModelCard

_NEUTRAL_STATS = np.array([[0.0, 1.0], [1.0, 0.0]])  # of one frame with mean 0 and variance 1
_NOWHERE = "/nonexistent"  # a published model has no folders or sets of its own


def convert_published(name: str) -> Checkpoint:
    """`name` is a model's name on the hub, or its folder. A multilingual model's language follows an @."""
    language = None
    if "@" in Path(name).name and not Path(name).exists():
        name, _, language = name.rpartition("@")
    if names_whisper(name):
        card = _card(whisper_sections(name, language), [BLANK, WORD_END])
        return make_checkpoint(card, stand_in_weights(name), step=0, epoch=0)
    output_rows = published_head(name, language)
    if list(output_rows)[:2] != [BLANK, WORD_END]:
        raise InputError(f"{name} has no CTC layer over characters. Fine-tune it: asrpipe run finetune.")
    sections = {
        "model": {"encoder": {"pretrained": name, "language": language}},
        "train": {"batch_frames": 1500},
        "decoders": {"greedy": {"type": "greedy"}},
    }
    card = _card(sections, list(output_rows))
    model = build_model(card, ClassLoader())
    take_published_head(model, card.units, output_rows)
    return make_checkpoint(card, model.state_dict(), step=0, epoch=0)


def _card(sections: dict[str, Any], characters: list[str]) -> ModelCard:
    places = {"exp_dir": _NOWHERE, "cache_dir": _NOWHERE, "data": {"train": _NOWHERE, "dev": _NOWHERE}}
    config = Config.model_validate(places | sections)
    return ModelCard(config, Units("char", characters), _NEUTRAL_STATS, code=PluginCode())


@torch.no_grad()
def take_published_head(model: Model, units: Units, rows: Mapping[str, tuple[Tensor, Tensor]]) -> None:
    """Start each unit that another model's CTC layer has, in either letter case, from its row there."""
    output = getattr(model.main_head, "output", None)
    if not isinstance(output, nn.Linear):  # a user's own head may have no such layer
        return
    for number, symbol in enumerate(units.symbols):
        row = rows.get(symbol) or rows.get(symbol.swapcase())
        if row and row[0].shape == output.weight[number].shape:
            output.weight[number], output.bias[number] = row
