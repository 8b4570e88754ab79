"""Forward passes without gradients, for validation and for a trained system."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from asrpipe.config.heads import HEAD_TYPES
from asrpipe.data.batching import HostBatch
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import BatchPlan, Sampler, fixed_shapes
from asrpipe.decoding.search_weights import SearchWeights
from asrpipe.devices.base import Device
from asrpipe.features.store import FeatureStore
from asrpipe.models.batch import ModelBatch
from asrpipe.models.model import Model
from asrpipe.recognition.scorer import NetworkShape, UtteranceScores


def make_sampler(dataset: Dataset, utterances: np.ndarray, batch_frames: int, device: Device) -> Sampler:
    """A sampler of these utterances, with fixed shapes if the device compiles for each shape."""
    frames = dataset.store.frames
    max_frames = batch_frames * dataset.store.config.rows_per_frame
    shapes = None
    if device.needs_fixed_shapes and len(utterances):
        shapes = fixed_shapes(frames[utterances], dataset.string_lengths[utterances], max_frames)
    return Sampler(frames, max_frames, shapes)


class TorchScorer:
    """The Scorer that runs a torch model, which is on `device` already."""

    def __init__(self, model: Model, device: Device) -> None:
        self.model = model
        self.device = device

    @property
    def shape(self) -> NetworkShape:
        encoder, head = self.model.encoder, self.model.main_head
        is_built_in = head.config.class_path in HEAD_TYPES.values()  # a user's own head may look at any frame
        context = self.model.context if is_built_in else None
        return NetworkShape(list(self.model.named_heads), head.subsampling, encoder.subsampling, context)

    def plan_batches(self, store: FeatureStore, batch_frames: int) -> list[BatchPlan]:
        return self.batches_by_length(Dataset(store), np.arange(len(store.keys)), batch_frames)

    def batches_by_length(self, dataset: Dataset, utterances: np.ndarray, batch_frames: int) -> list[BatchPlan]:
        groups = make_sampler(dataset, utterances, batch_frames, self.device).in_order(utterances)
        return [group.split(1, self.device.row_multiple)[0] for group in groups]

    def search_weights(self, head: str) -> SearchWeights:
        return self.model.named_heads[head].search_weights()

    def log_posteriors(self, batches: Iterable[HostBatch]) -> Iterator[UtteranceScores]:
        for host, _, logits in self.forward_passes(batches):
            by_head = {head: self.unpadded_scores(head, values, host) for head, values in logits.items()}
            for row, index in enumerate(host.utterances.tolist()):
                yield index, {head: matrices[row] for head, matrices in by_head.items()}

    @torch.no_grad()
    def forward_passes(self, batches: Iterable[HostBatch]) -> Iterator[tuple[HostBatch, ModelBatch, dict[str, Tensor]]]:
        """Each batch on the host and on the device, with each head's logits."""
        self.model.eval()
        for [(host, batch)] in self.device.feed([batch] for batch in batches):
            with self.device.autocast():
                logits = self.model(batch)
            yield host, batch, logits

    @torch.no_grad()
    def unpadded_scores(self, head_name: str, logits: Tensor, host: HostBatch) -> list[np.ndarray]:
        """A head's log-posteriors on the host: [output frames, classes] for each row."""
        head = self.model.named_heads[head_name]
        scores = head.search_scores(logits)
        self.device.launch()
        lengths = head.output_lengths(host.lengths)
        return [matrix[:length] for matrix, length in zip(scores.cpu().numpy(), lengths, strict=True)]
