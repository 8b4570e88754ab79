"""Scores in, words out. Subclass `Decoder` to plug in your own search."""

from asrpipe.config.decoders import ScoreKind
from asrpipe.decoding.decoder import Decoder
from asrpipe.decoding.grid import Weights
from asrpipe.decoding.word_times import TimedWord

__all__ = ["Decoder", "ScoreKind", "TimedWord", "Weights"]
