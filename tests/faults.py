"""Losses that misbehave on cue. Tests plug them in by import path."""

import os
import signal
from pathlib import Path

import torch

from asrpipe.metrics import Total
from asrpipe.models import CtcLoss


class Faulty(CtcLoss):
    """FAULT="kind first last rank" strikes on those training calls of the process, counted from 1.

    It is not in the config, so that a run with the fault and one without are the same experiment.
    """

    calls = 0

    def forward(self, logits, lengths, batch):
        loss, stats = super().forward(logits, lengths, batch)
        self.calls += self.training
        kind, first, last, rank = os.environ.get("FAULT", "none 0 0 0").split()
        if self.training and int(first) <= self.calls <= int(last) and rank == os.environ.get("RANK", "0"):
            if kind in ("nan", "inf"):
                loss = loss * torch.nan if kind == "nan" else loss + torch.inf
            elif kind == "oom":
                raise torch.OutOfMemoryError("made up")
            elif kind == "item":
                loss.item()
            else:
                os.kill(os.getpid(), getattr(signal, kind))
        return loss, stats | {"rows": Total((lengths > 0).sum())}


class NotALoss:
    def __init__(self):
        Path("called").touch()
