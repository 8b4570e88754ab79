"""Distorted features, and training on two views of each utterance."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from asrpipe.config.features import FeaturesConfig
from asrpipe.config.train import DistortConfig
from asrpipe.data.distort import vary_spectrum, vary_tempo
from asrpipe.models.losses import divergence_of_views

NOTHING = {"tempo": 0, "warp": 0, "noise": 0, "equalise": 0}
IN_NATS = FeaturesConfig(norm_vars=False)
SEEDS = [(seed,) for seed in range(40)]


def only(**setting):
    return DistortConfig(**NOTHING | setting)


def formant():
    """Silence, and then a peak at bin 20."""
    features = np.full((100, 40), -8, np.float32)
    features[50:] += 16 * np.exp(-(((np.arange(40) - 20) / 3) ** 2))
    return features


def test_with_nothing_asked_for_nothing_changes():
    features = np.random.default_rng(0).standard_normal((90, 40), np.float32)
    changed = vary_spectrum(vary_tempo(features, only(), (0,)), only(), FeaturesConfig(), (0,))
    np.testing.assert_allclose(changed, features, atol=1e-5)
    assert changed.dtype == np.float32


@pytest.mark.parametrize("frames", [1, 2, 400])
def test_tempo_keeps_the_order_and_the_ends(frames):
    numbers = vary_tempo(np.arange(frames)[:, None], only(tempo=0.3), (0,))[:, 0]
    assert (len(numbers), numbers[0], numbers[-1]) == (frames, 0, frames - 1)
    assert frames < 3 or set(np.diff(numbers)) == {0, 1, 2}


def test_a_formant_moves_both_ways_within_the_limit():
    peaks = [vary_spectrum(formant(), only(warp=0.1), IN_NATS, seed)[-1].argmax() for seed in SEEDS]
    assert 20 - 6 <= min(peaks) <= 17 and 23 <= max(peaks) <= 20 + 6


def test_noise_fills_the_silence_and_spares_the_speech():
    noisy = vary_spectrum(formant(), only(noise=1), IN_NATS, (0,))
    np.testing.assert_allclose(noisy.mean(axis=0), formant().mean(axis=0), atol=1e-4)
    assert noisy[:50, 20].std() > 0.3 and noisy[50:, 20].std() < 0.01 and noisy[-1, 20] - noisy[0, 20] < 14


def test_the_divergence_is_pytorchs_without_the_padding():
    logits, lengths = torch.randn(4, 6, 5, generator=torch.manual_seed(0)), torch.tensor([6, 2, 6, 2])
    rows = [logits[row, :length].log_softmax(1) for row, length in enumerate(lengths)]
    expected = sum(F.kl_div(rows[row], rows[(row + 2) % 4], reduction="sum", log_target=True) for row in range(4))
    assert divergence_of_views(logits, lengths).item() == pytest.approx(expected.item(), rel=1e-5)


def test_two_views_without_any_chance_train_as_one_does(experiment):
    plain = ("model.encoder.dropout=0", "train.spec_augment=null", "train.optimizers.muon=null", "train.epochs=1")
    experiment.train(*plain, "train.optimizers.adamw.eps=1e-2")
    twice = experiment.sibling("twice")
    twice.train(*plain, "train.optimizers.adamw.eps=1e-2", "train.consistency=0.5")
    torch.testing.assert_close(twice.weights(), experiment.weights(), atol=1e-3, rtol=0)


def test_the_views_differ_but_keep_in_step(experiment):
    with experiment.trainer("train.consistency=0.3", "train.distort={}", "train.spec_augment=null") as trainer:
        [(host, _)] = next(trainer.updates.load(trainer.updates.plan(1), 1)).micro_batches
    first, second = np.split(host.features, 2)
    assert len(first) == len(host.utterances) and np.abs(first - second).mean() > 0.1
    assert np.corrcoef(first[0].mean(axis=1), second[0].mean(axis=1))[0, 1] > 0.6


def test_other_features_are_not_distorted(experiment):
    assert (
        "train.distort is not used" in experiment.train("train.distort={}", "features.deltas=1", "train.epochs=1").err
    )
