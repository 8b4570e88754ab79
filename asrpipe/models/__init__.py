"""Encoders, heads and losses. Subclass `Encoder`, `Head` or `Loss` to plug in your own."""

from asrpipe.data.labels import Labels, LabelSource
from asrpipe.models.batch import Batch, frame_mask
from asrpipe.models.encoder import Encoder
from asrpipe.models.heads.base import Head, HeadSetup
from asrpipe.models.heads.ctc import CtcHead
from asrpipe.models.heads.frame import FrameHead
from asrpipe.models.losses import CrossEntropy, CtcLoss, Loss

__all__ = [
    "Batch",
    "CrossEntropy",
    "CtcHead",
    "CtcLoss",
    "Encoder",
    "FrameHead",
    "Head",
    "HeadSetup",
    "LabelSource",
    "Labels",
    "Loss",
    "frame_mask",
]
