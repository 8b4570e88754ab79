"""The transducer's loss against a sum over all alignments."""

from itertools import combinations

import pytest
import torch

from asrpipe.config.model import ModelConfig
from asrpipe.models.batch import Batch
from asrpipe.models.model import Model
from asrpipe.models.transducer_loss import transducer_losses
from asrpipe.models.transducer_recursions import recursion_by_loop, recursion_on_cpu

CLASSES = 5


def alignments(frames, count):
    """Each way to put `count` labels on that many frames, as (place, whether it advances) for each frame."""
    for chosen in combinations(range(frames), count):
        yield [(sum(frame > other for other in chosen), frame in chosen) for frame in range(frames)]


def brute_force(stay, advance, frames, count, is_allowed=lambda frame, place: True):
    paths = [
        sum((advance if advances else stay)[frame, place] for frame, (place, advances) in enumerate(path))
        for path in alignments(frames, count)
        if all(is_allowed(frame, place) for frame, (place, _) in enumerate(path))
    ]
    return -torch.stack(paths).logsumexp(dim=0)


@pytest.mark.parametrize("seed", range(5))
def test_the_losses_and_gradients_of_a_lattice_are_those_of_all_its_paths(seed):
    torch.manual_seed(seed)
    stay, advance = (3 * torch.randn(2, 5, 7, 5)).requires_grad_().unbind()
    lengths, counts = torch.tensor([7, 4, 5, 1, 0]), torch.tensor([3, 4, 0, 1, 0])
    found = transducer_losses(stay, advance, lengths, counts)
    expected = [brute_force(stay[row], advance[row], int(lengths[row]), int(counts[row])) for row in range(4)]
    assert found.tolist() == pytest.approx([*(loss.item() for loss in expected), 0], abs=1e-4)
    for ours, theirs in zip(*(torch.autograd.grad(sum(x), [stay, advance]) for x in (found, expected)), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


def test_the_cpu_kernel_equals_the_loop():
    torch.manual_seed(0)
    start, (stay, arrive) = torch.randn(3, 40), 5 * torch.randn(2, 3, 90, 40)
    torch.testing.assert_close(recursion_on_cpu(start, stay, arrive), recursion_by_loop(start, stay, arrive))


def transducer(band):
    heads = {"ctc": {}, "joint": {"type": "transducer", "dim": 6, "context": 2, "band": band}}
    return Model(ModelConfig(heads=heads), 8, {"units": CLASSES}).named_heads["joint"].eval()


def random_batch(lengths, counts):
    labels = torch.randint(1, CLASSES, (len(counts), max(counts)))
    labels *= torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    return Batch(None, torch.tensor(lengths), labels, torch.tensor(counts))


@pytest.mark.parametrize("band", [3, 4, 50])
@pytest.mark.parametrize("seed", range(3))
def test_the_heads_loss_and_gradients_are_those_of_all_paths_within_its_band(band, seed):
    torch.manual_seed(seed)
    head, batch = transducer(band), random_batch([9, 6, 7, 0], [6, 6, 1, 0])
    states = torch.randn(4, 9, 6, requires_grad=True)
    ctc_log_probs = (3 * torch.randn(4, 9, CLASSES)).log_softmax(dim=2)
    found, _ = head.joint_loss(states, ctc_log_probs, batch.lengths, batch)

    log_probs = head.join(states[:, :, None], head.predict(batch.labels)[:, None])
    bands = head._band_places(ctc_log_probs, batch.lengths, batch)
    expected = 0
    for row in range(3):
        frames, count = int(batch.lengths[row]), int(batch.label_lengths[row])
        advance = log_probs[row][:, range(count), batch.labels[row, :count]]
        in_band = lambda frame, place, row=row: band == 50 or place in bands[row, frame]  # noqa: E731
        expected += brute_force(log_probs[row, :, :, 0], advance, frames, count, in_band)
    assert found.item() == pytest.approx(expected.item(), rel=1e-5)
    inputs = [states, head.joiner.weight, head.predictor.weight, *head.embeddings.parameters()]
    for ours, theirs in zip(*(torch.autograd.grad(loss, inputs) for loss in (found, expected)), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("sharpness", [0, 1, 30])
def test_a_path_gets_through_the_narrowest_band_whatever_ctc_says(sharpness):
    torch.manual_seed(sharpness)
    batch = random_batch([400, 400, 300, 200], [399, 200, 3, 200])
    ctc_log_probs = (sharpness * torch.randn(4, 400, CLASSES)).log_softmax(dim=2)
    loss, _ = transducer(3).joint_loss(torch.randn(4, 400, 6), ctc_log_probs, batch.lengths, batch)
    assert 0 < loss < 5 * batch.lengths.sum()


def test_the_band_follows_ctcs_alignment():
    batch = Batch(None, torch.tensor([30]), torch.tensor([[1, 2, 3, 4] * 3]), torch.tensor([12]))
    path = torch.tensor([0] * 15 + [1, 2, 3, 4] * 3 + [0] * 3)
    ctc_log_probs = (20.0 * torch.nn.functional.one_hot(path, CLASSES)).log_softmax(dim=1)[None]
    middles = transducer(3)._band_places(ctc_log_probs, batch.lengths, batch)[0, :, 1]
    assert middles.tolist() == [1] * 17 + list(range(2, 12)) + [11] * 3
