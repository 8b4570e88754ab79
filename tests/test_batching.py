from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from asrpipe.config.features import FeaturesConfig
from asrpipe.config.train import CurriculumConfig, SpecAugmentConfig
from asrpipe.data.sampler import Sampler, curriculum_limit, fixed_shapes
from asrpipe.data.spec_augment import spec_augment
from asrpipe.models.ctc import LOG_ZERO, ctc_in_tensors, ctc_losses, scan_step
from asrpipe.models.ctc_kernel import ctc_occupancies

FRAMES = np.append(np.random.default_rng(0).integers(80, 300, 500), 3500)
EVERY = np.arange(len(FRAMES))


@pytest.mark.parametrize("fixed", [False, True])
def test_batches_cover_everything_within_the_limit_and_the_worst_comes_first(fixed):
    sampler = Sampler(FRAMES, 2000, fixed_shapes(FRAMES, FRAMES // 10, 2000) if fixed else None)
    first, again, second = (sampler.shuffled(EVERY, seed=1, epoch=epoch) for epoch in (1, 1, 2))
    order = [np.concatenate([group.utterances for group in plan]).tolist() for plan in (first, again, second)]
    assert order[0] == order[1] != order[2] and sorted(order[2]) == EVERY.tolist()
    assert first[0].utterances.tolist() == [500]
    padded = [g.shape.rows * g.shape.frames if fixed else len(g.utterances) * FRAMES[g.utterances].max() for g in first]
    assert max(padded[1:]) <= 2000 and sum(padded) < (1.3 if fixed else 1.06) * FRAMES.sum()
    if fixed:
        assert len({group.shape for group in first + second}) == 4
        assert all(FRAMES[g.utterances].max() // 10 <= g.shape.labels for g in first)


def test_the_curriculum_grows_to_its_cap():
    config = CurriculumConfig(start=100, factor=2, cap=500)
    assert [curriculum_limit(config, epoch) for epoch in (1, 2, 3, 4, 5000)] == [100, 200, 400, 500, 500]


def test_masks_are_whole_bands_and_stretches_within_their_limits():
    config, layout = SpecAugmentConfig(freq_masks=1, time_masks_per_second=1), FeaturesConfig(num_mel_bins=20, deltas=1)
    widths = set()
    for seed in range(100):
        features = np.ones((100, 40), np.float32)
        spec_augment(features, config, layout.dim, layout, (seed,))
        frames, bins = features.any(axis=1), features.any(axis=0)
        assert np.array_equal(features, np.outer(frames, bins)) and np.array_equal(bins[:20], bins[20:])
        widths.add(((~frames).sum(), (~bins[:20]).sum()))
    assert np.max(list(widths), axis=0).tolist() == [15, 4]


def recursion_by_loop(*by_frame):
    """What XLA's scan does."""
    alphas = [torch.full_like(by_frame[0][0], LOG_ZERO)]
    for frame in zip(*by_frame, strict=True):
        alphas.append(scan_step(alphas[-1], frame)[0])
    return torch.stack(alphas[1:])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("losses", [partial(ctc_in_tensors, recursion=recursion_by_loop), ctc_losses])
def test_the_ctc_recursion_equals_pytorchs(seed, losses):
    torch.manual_seed(seed)
    logits = (3 * torch.randn(5, 12, 4)).requires_grad_()
    lengths, label_lengths = torch.tensor([12, 9, 1, 4, 0]), torch.tensor([5, 3, 1, 0, 0])
    labels = torch.randint(1, 4, (5, 5)) * (torch.arange(5) < label_lengths[:, None])
    ours = losses(logits.log_softmax(2), lengths, labels, label_lengths)
    theirs = F.ctc_loss(logits.log_softmax(2).transpose(0, 1), labels, lengths, label_lengths, reduction="none")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), logits)[0] for loss in (ours, theirs)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(("blank_logit", "is_within_reach"), [(0, True), (5, True), (30, False)])
def test_the_scaled_ctc_kernel_is_exact_or_gives_up(blank_logit, is_within_reach):
    """A network that gives nothing but blanks makes the true paths too unlikely even for doubles."""
    torch.manual_seed(0)
    logits = torch.randn(1, 400, 30, dtype=torch.float64)
    logits[:, :, 0] += blank_logit
    log_probs, labels = logits.requires_grad_().log_softmax(2), torch.randint(1, 30, (1, 120))
    lengths = torch.tensor([400]), torch.tensor([120])
    found = ctc_occupancies(log_probs[0].detach().exp().numpy(), labels[0].numpy(), np.zeros((400, 30)))
    assert np.isfinite(found) == is_within_reach
    ours = ctc_losses(log_probs, lengths[0], labels, lengths[1])
    theirs = F.ctc_loss(log_probs.transpose(0, 1), labels, *lengths, reduction="none")
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits, retain_graph=True)[0] for loss in (ours, theirs)))
