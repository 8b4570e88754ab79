from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from asrpipe.config.section import AbsolutePath, Section


class AlignConfig(Section):
    kaldi_dir: AbsolutePath | None = None
    """A Kaldi folder with `final.mdl` and `ali.*.gz`. Without it, the alignments are made from a flat start."""
    kaldi_dev_dir: AbsolutePath | None = None
    """A folder with more `ali.*.gz` of the same model, for the dev set."""
    length_tolerance: NonNegativeInt = 2
    """The frames by which an alignment and its features may differ. The longer one is trimmed."""
    max_skipped: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of the training utterances that may go without an alignment."""
    fold_positions: bool = True
    """For `phones` and `phone_string` labels: take off the word-position marks `_B`, `_I`, `_E` and `_S`."""
    fold_stress: bool = False
    """For those labels: take off the digits that mark stress or tone."""
    pdfs: PositiveInt | None = None
    """From a flat start: the most tied states. By default, about the square root of the number of frames."""
    rounds: PositiveInt = 3
    """From a flat start: how often the states are tied anew, and the data realigned."""
    hours: PositiveFloat = 6.0
    """From a flat start: the most speech that is held in memory, to estimate the Gaussians and the tree."""


class PriorsConfig(Section):
    scale: NonNegativeFloat = 1.0
    """How much of the log prior is subtracted from a frame-level head's log-posteriors."""
    counts: AbsolutePath | None = None
    """A Kaldi vector with a count for each pdf, in place of the counts of the training alignments."""
