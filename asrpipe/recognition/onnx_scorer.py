"""Running an exported network with ONNX Runtime."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from asrpipe.data.batching import HostBatch
from asrpipe.data.sampler import BatchPlan
from asrpipe.decoding.search_weights import SearchWeights, load_search_weights
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore
from asrpipe.recognition.onnx_runtime import open_session
from asrpipe.recognition.scorer import NetworkShape, UtteranceScores
from asrpipe.workers import available_cores

INPUTS = ("features", "lengths")  # [rows, frames, input_dim] and [rows]
OUTPUTS = ("log_probs", "log_prob_lengths")  # [rows, output frames, classes] and [rows]
MAX_THREADS = 4  # one utterance is too little work for more
_MIN_STRIDES = 2  # a shorter input is padded, since an encoder may need that much to give anything


class OnnxScorer:
    """The Scorer of an exported model. It has the main head, and the head that its decoder searches."""

    def __init__(self, path: Path, shape: NetworkShape) -> None:
        self.path = path
        self.shape = shape
        self._session = open_session(path, min(available_cores(), MAX_THREADS))

    def plan_batches(self, store: FeatureStore, batch_frames: int) -> list[BatchPlan]:
        """One utterance at a time, since an int8 network scales its activations by all that a batch holds."""
        return [BatchPlan(np.array([index])) for index in range(len(store.keys))]

    def search_weights(self, head: str) -> SearchWeights:
        if head not in self.shape.heads:
            raise InputError(f"{self.path} was exported without the head {head}. Export it again with that decoder.")
        return load_search_weights(self.path.parent, head)

    def log_posteriors(self, batches: Iterable[HostBatch]) -> Iterator[UtteranceScores]:
        for batch in batches:
            features = batch.features
            if (missing := _MIN_STRIDES * self.shape.stride - features.shape[1]) > 0:
                features = np.pad(features, ((0, 0), (0, missing), (0, 0)))
            inputs = dict(zip(INPUTS, (features, batch.lengths.astype(np.int64)), strict=True))
            main_scores, lengths, *other_scores = self._session.run(output_names(self.shape), inputs)
            by_head = dict(zip(self.shape.heads, [main_scores, *other_scores], strict=True))
            for row, index in enumerate(batch.utterances.tolist()):
                yield index, {head: scores[row, : lengths[row]] for head, scores in by_head.items()}


def output_names(shape: NetworkShape) -> list[str]:
    return [*OUTPUTS, *(f"{head}_scores" for head in shape.heads[1:])]
