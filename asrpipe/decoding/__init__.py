"""Scores in, words out. Subclass `Decoder` to plug in your own search."""

from asrpipe.config.decoders import ScoreKind
from asrpipe.decoding.decoder import Decoder
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord

__all__ = ["Decoder", "ScoreKind", "TimedWord", "Weights"]
