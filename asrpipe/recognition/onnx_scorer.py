"""Running an exported network with ONNX Runtime."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from asrpipe.data.batching import HostBatch
from asrpipe.data.sampler import BatchPlan
from asrpipe.features.store import FeatureStore
from asrpipe.recognition.onnx_runtime import open_session
from asrpipe.recognition.scorer import NetworkShape, UtteranceScores
from asrpipe.workers import available_cores

INPUTS = ("features", "lengths")  # [rows, frames, input_dim] and [rows]
OUTPUTS = ("log_probs", "log_prob_lengths")  # [rows, output frames, classes] and [rows]
MAX_THREADS = 4  # one utterance is too little work for more
_MIN_STRIDES = 2  # a shorter input is padded, since an encoder may need that much to give anything


class OnnxScorer:
    """The Scorer of an exported model. It has only the main head."""

    def __init__(self, path: Path, shape: NetworkShape) -> None:
        self.path = path
        self.shape = shape
        self._session = open_session(path, min(available_cores(), MAX_THREADS))

    def plan_batches(self, store: FeatureStore, batch_frames: int) -> list[BatchPlan]:
        """One utterance at a time, since an int8 network scales its activations by all that a batch holds."""
        return [BatchPlan(np.array([index])) for index in range(len(store.keys))]

    def log_posteriors(self, batches: Iterable[HostBatch]) -> Iterator[UtteranceScores]:
        [head] = self.shape.heads
        for batch in batches:
            features = batch.features
            if (missing := _MIN_STRIDES * self.shape.stride - features.shape[1]) > 0:
                features = np.pad(features, ((0, 0), (0, missing), (0, 0)))
            inputs = dict(zip(INPUTS, (features, batch.lengths.astype(np.int64)), strict=True))
            scores, lengths = self._session.run(OUTPUTS, inputs)
            for row, index in enumerate(batch.utterances.tolist()):
                yield index, {head: scores[row, : lengths[row]]}
