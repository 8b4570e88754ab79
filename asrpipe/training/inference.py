"""Forward passes without gradients, for validation and for the arks."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrpipe.data.batching import BatchMaker, HostBatch
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import Group
from asrpipe.kaldi.ark import write_matrix
from asrpipe.models.batch import Batch
from asrpipe.models.model import Model
from asrpipe.progress import Progress
from asrpipe.training.device import Device
from asrpipe.training.updates import make_sampler


def ordered_groups(dataset: Dataset, utterances: np.ndarray, batch_frames: int, device: Device) -> list[Group]:
    groups = make_sampler(dataset, utterances, batch_frames, device).in_order(utterances)
    return [group.split(1, device.row_multiple)[0] for group in groups]


@torch.no_grad()
def forward_passes(
    model: Model, dataset: Dataset, groups: list[Group], device: Device
) -> Iterator[tuple[HostBatch, Batch, dict[str, Tensor]]]:
    model.eval()
    maker = BatchMaker(dataset)
    for [(host, batch)] in device.feed([maker.make(group)] for group in groups):
        with device.autocast():
            logits = model(batch)
        yield host, batch, logits


def unpadded_log_probs(logits: Tensor, host: HostBatch, model: Model, device: Device) -> list[np.ndarray]:
    """[output frames, classes] for each utterance."""
    log_probs = logits.float().log_softmax(dim=2)
    device.launch()
    lengths = model.encoder.output_lengths(host.lengths[: len(host.utterances)])
    return [rows[:length] for rows, length in zip(log_probs.cpu().numpy(), lengths, strict=False)]


def write_log_probs(model: Model, dataset: Dataset, batch_frames: int, device: Device, arks: dict[str, Path]) -> None:
    """One archive for each head, written batch by batch."""
    keys = dataset.store.keys
    groups = ordered_groups(dataset, np.arange(len(keys)), batch_frames, device)
    with ExitStack() as stack, Progress("evaluate", len(keys), "utt") as progress:
        files = {head: stack.enter_context(open(path, "wb")) for head, path in arks.items()}
        for host, _, logits in forward_passes(model, dataset, groups, device):
            for head, file in files.items():
                matrices = unpadded_log_probs(logits[head], host, model, device)
                for index, matrix in zip(host.utterances, matrices, strict=True):
                    write_matrix(file, keys[index], matrix)
            progress.advance(len(host.utterances))
