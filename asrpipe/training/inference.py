"""Forward passes without gradients: for validation, and with a finished checkpoint."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrpipe.config.align import PriorsConfig
from asrpipe.data.batching import BatchMaker, HostBatch
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import Group
from asrpipe.devices.base import Device
from asrpipe.devices.ranks import Ranks
from asrpipe.devices.selection import open_device
from asrpipe.features.store import FeatureStore
from asrpipe.lang.classes import FrameClasses
from asrpipe.models.batch import ModelBatch
from asrpipe.models.model import Model
from asrpipe.training.checkpoint import ModelCard, read_checkpoint
from asrpipe.training.updates import make_sampler


def ordered_groups(dataset: Dataset, utterances: np.ndarray, batch_frames: int, device: Device) -> list[Group]:
    groups = make_sampler(dataset, utterances, batch_frames, device).in_order(utterances)
    return [group.split(1, device.row_multiple)[0] for group in groups]


@torch.no_grad()
def forward_passes(
    model: Model, batches: Iterator[HostBatch], device: Device
) -> Iterator[tuple[HostBatch, ModelBatch, dict[str, Tensor]]]:
    model.eval()
    for [(host, batch)] in device.feed([batch] for batch in batches):
        with device.autocast():
            logits = model(batch)
        yield host, batch, logits


def unpadded_log_probs(logits: Tensor, lengths: np.ndarray, device: Device) -> list[np.ndarray]:
    """[output frames, classes] for each row."""
    log_probs = logits.float().log_softmax(dim=2)
    device.launch()
    return [rows[:length] for rows, length in zip(log_probs.cpu().numpy(), lengths, strict=True)]


class TrainedModel:
    """Its scores are log-posteriors; for a frame-level head, less the log prior."""

    def __init__(self, path: Path, device: str, priors: PriorsConfig | None = None) -> None:
        checkpoint = read_checkpoint(path)
        self.card, self.step, self.epoch = ModelCard.of(checkpoint), checkpoint["step"], checkpoint["epoch"]
        self.device, self.model = open_device(device, Ranks()), self.card.new_model(checkpoint["model"])
        self.model.to(self.device.torch)
        priors = priors or PriorsConfig(scale=self.card.config.priors.scale)
        self._log_priors = {
            name: classes.log_priors(priors)
            for name, head in self.model.head.items()
            if isinstance(classes := self.card.classes[head.kind], FrameClasses)
        }

    @property
    def frame_shift(self) -> float:
        """Of the main head's scores, in seconds."""
        return self.card.config.features.frame_shift * self.model.head[self.model.main_head].subsampling / 1000

    def open_store(self, folder: Path) -> FeatureStore:
        return FeatureStore(folder, self.card.config.features, self.card.feature_stats)

    def groups(self, store: FeatureStore, batch_frames: int) -> list[Group]:
        return ordered_groups(Dataset(store), np.arange(len(store.keys)), batch_frames, self.device)

    def scores(self, store: FeatureStore, groups: Iterable[Group]) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
        """For each utterance, by head."""
        for index, scores in self.batch_scores(map(BatchMaker(Dataset(store)).make, groups)):
            yield store.keys[index], scores

    def main_scores(self, store: FeatureStore) -> Iterator[tuple[str, np.ndarray]]:
        """In the order of the ids, one utterance at a time."""
        maker = BatchMaker(Dataset(store))
        batches = (maker.make(Group(np.array([index]))) for index in range(len(store.keys)))
        return ((store.keys[index], scores[self.model.main_head]) for index, scores in self.batch_scores(batches))

    def batch_scores(self, batches: Iterator[HostBatch]) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        for host, _, logits in forward_passes(self.model, batches, self.device):
            by_head = {
                name: unpadded_log_probs(values, self.model.output_lengths(name, host.lengths), self.device)
                for name, values in logits.items()
            }
            for row, index in enumerate(host.utterances.tolist()):
                yield index, {name: rows[row] - self._log_priors.get(name, 0) for name, rows in by_head.items()}
