"""The interface through which a network's scores reach a trained system."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from asrpipe.data.batching import HostBatch
from asrpipe.data.sampler import BatchPlan
from asrpipe.decoding.search_weights import SearchWeights
from asrpipe.features.store import FeatureStore

UtteranceScores = tuple[int, dict[str, np.ndarray]]  # an utterance's number, and for each head [frames, classes]


class NetworkShape(NamedTuple):
    """How a network's scores line up with its input. All but the heads is counted in input frames."""

    heads: list[str]  # those that it gives scores for, starting with the main one
    subsampling: int  # for each frame of the main head's scores
    stride: int  # for each frame of the encoder
    context: tuple[int, int] | None  # what such a frame sees before and after its own input; None means no limit


class Scorer(Protocol):
    """A network that is ready to run, whatever runs it."""

    @property
    def shape(self) -> NetworkShape:
        """How its scores line up with its input."""

    def plan_batches(self, store: FeatureStore, batch_frames: int) -> list[BatchPlan]:
        """Group all the store's utterances into batches of the shapes that suit this network's device."""

    def search_weights(self, head: str) -> SearchWeights:
        """The weights of the part of a head's network that runs inside a search."""

    def log_posteriors(self, batches: Iterable[HostBatch]) -> Iterator[UtteranceScores]:
        """The scores of each utterance of each batch, in order and without padding."""
