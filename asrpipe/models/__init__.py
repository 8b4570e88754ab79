"""Encoders, heads and losses. Subclass `Encoder` or `Loss` to plug in your own."""

from asrpipe.models.batch import Batch, frame_mask
from asrpipe.models.encoder import Encoder
from asrpipe.models.losses import CrossEntropy, CtcLoss, Loss

__all__ = ["Batch", "CrossEntropy", "CtcLoss", "Encoder", "Loss", "frame_mask"]
