"""The `align` and `priors` sections, which a hybrid system uses."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from asrpipe.config.section import AbsolutePath, Section


class AlignConfig(Section):
    """The `align` section: where frame-level labels come from, which is a Kaldi folder or a flat start."""

    kaldi_dir: AbsolutePath | None = None
    """A Kaldi folder with `final.mdl` and `ali.*.gz`. Without it, the alignments are made from a flat start."""
    kaldi_dev_dir: AbsolutePath | None = None
    """A folder with more `ali.*.gz` of the same model, for the dev set."""
    length_tolerance: NonNegativeInt = 2
    """The number of frames by which an alignment and its features may differ. The longer one is trimmed."""
    max_skipped: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The largest share of the training utterances that may lack an alignment."""
    fold_positions: bool = True
    """Remove the word-position marks `_B`, `_I`, `_E` and `_S` from `phones` and `phone_string` labels."""
    fold_stress: bool = False
    """Remove the digits that mark stress or tone from `phones` and `phone_string` labels."""
    pdfs: PositiveInt | None = None
    """The most tied states that a flat start makes. The default is about the square root of the number of frames."""
    rounds: PositiveInt = 3
    """How many times a flat start ties the states anew and realigns the data."""
    hours: PositiveFloat = 6.0
    """The most hours of speech that a flat start holds in memory to estimate the Gaussians and the tree."""
    pronunciation_probs: bool = False
    """After a flat start, make a word's pronunciations as likely as they are in the training alignments."""
    realign_epochs: NonNegativeInt = 0
    """After a flat start, train a first network for this many epochs, realign the data with it, and grow the tree
    again. Without `train.init`, the model's encoder starts from that network's."""
    subsampling: Annotated[int, Field(ge=1, le=4)] = 1
    """After a flat start, give the labels one frame for this many feature frames, and each phone two states. It applies
    if `model.encoder.subsampling` is a multiple of it."""


class PriorsConfig(Section):
    """The `priors` section: how a hybrid's posteriors are turned into scaled likelihoods."""

    scale: NonNegativeFloat = 1.0
    """How much of the log prior is subtracted from a frame-level head's log-posteriors."""
    counts: AbsolutePath | None = None
    """A Kaldi vector with a count for each pdf, in place of the counts of the training alignments."""
