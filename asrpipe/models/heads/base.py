"""What every head offers to the trainer and to a search."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from asrpipe.config.heads import HeadConfig
from asrpipe.data.labels import Labels, LabelSource
from asrpipe.errors import InputError
from asrpipe.metrics.stats import Stat
from asrpipe.models.batch import Batch
from asrpipe.models.encoder import Encoder, Lengths
from asrpipe.models.losses import Loss


class HeadSetup(NamedTuple):
    """What a head is built from."""

    name: str
    config: HeadConfig
    encoder: Encoder
    num_classes: int  # of the labels that the config names; for CTC, with the blank
    label_subsampling: int  # input frames for each label of the alignments
    make_loss: Callable[[], Loss]  # builds the loss that the config names


class Head(nn.Module, ABC):
    """One output of a model, built as `cls(setup, **its further keys)`.

    A head owns its labels, its loss, its test of whether an utterance can be trained on, and the scores that it gives
    a search. The trainer and the pipeline know nothing else about it.
    """

    subsampling: int
    """Input frames for each frame of its output."""
    why_untrainable = "labels that do not fit"
    """What the utterances that `can_train` rejects have, for the message that lists them."""

    def __init__(self, setup: HeadSetup) -> None:
        super().__init__()
        self.name = setup.name
        self.config = setup.config
        self.subsampling = setup.encoder.subsampling
        self.norm = nn.LayerNorm(setup.encoder.output_dim) if setup.config.layer else nn.Identity()
        self._encoder_lengths = setup.encoder.output_lengths

    def open_labels(self, source: LabelSource) -> Labels:
        """Its labels for the utterances of one set. By default, they are those that its `labels` key names."""
        return source.open()

    @abstractmethod
    def can_train(self, labels: Labels, frames: np.ndarray) -> np.ndarray:
        """For each utterance of the set, whether it has a loss. `frames` has their numbers of input frames."""

    @abstractmethod
    def forward(self, hidden: Tensor) -> Tensor:
        """From the encoder's [rows, frames, output_dim] to logits, [rows, output frames, classes]."""

    @abstractmethod
    def compute_loss(self, logits: Tensor, lengths: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Stat]]:
        """The loss, summed over the batch, and anything else to report. `lengths` has each row's output frames."""

    def search_scores(self, logits: Tensor) -> Tensor:
        """The log-posteriors of its classes, [rows, output frames, classes], which go into the arks and the search."""
        return logits.float().log_softmax(dim=2)

    def search_weights(self) -> dict[str, np.ndarray]:
        """The weights of the part of its network that runs inside a search. Most heads have none."""
        return {}

    def with_main_logits(self, logits: Tensor, main_logits: Tensor) -> Tensor:
        """Its output, with whatever its loss and its search need of the main head's."""
        return logits

    def output_lengths(self, lengths: Lengths) -> Lengths:
        """The output frames for these numbers of input frames."""
        return self._encoder_lengths(lengths)

    def select_input(self, layers: list[Tensor]) -> Tensor:
        """Of the outputs of the encoder's layers, the one that this head reads."""
        layer = self.config.layer or len(layers)
        if layer > len(layers):
            raise InputError(f"model.heads.{self.name}.layer: this encoder offers {len(layers)} layer(s). Choose one.")
        return self.norm(layers[layer - 1])
