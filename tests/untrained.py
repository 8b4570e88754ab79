"""Checkpoints with random weights, for the tests that need each kind of network but not its words."""

from pathlib import Path

import numpy as np
import torch
from test_encoders import ENCODERS

from asrpipe.config.experiment import Config
from asrpipe.inference.checkpoint import build_model, card_of, make_checkpoint, read_checkpoint, write_checkpoint
from asrpipe.plugins.loader import ClassLoader
from asrpipe.recognition.card import ModelCard

STORED = Path(__file__).parent / "stored/version1"


def untrained_checkpoint(folder, encoder, hybrid=False, features=None, average_shifts=False):
    """A stored model's units and HMMs, under another encoder: a built-in type, or a whole section."""
    card = card_of(read_checkpoint(STORED / ("hybrid.pt" if hybrid else "ctc.pt")))
    tree = card.config.as_dict()
    tree["model"]["encoder"] = (
        {"type": encoder, "dim": 16, **ENCODERS[encoder]} if isinstance(encoder, str) else encoder
    )
    tree["model"]["average_shifts"] = average_shifts
    tree["features"] |= features or {}
    card = ModelCard(Config.model_validate(tree), card.units, np.array(card.feature_stats), card.hmms)
    torch.manual_seed(0)
    write_checkpoint(
        folder / "untrained.pt", make_checkpoint(card, build_model(card, ClassLoader()).state_dict(), 0, 0)
    )
    return folder / "untrained.pt"
