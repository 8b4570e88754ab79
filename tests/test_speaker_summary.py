"""The learned summary of the speaker: against a slow reference, in batches, in a stream, and exported."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from builders import Experiment, asrpipe
from test_export import assert_same_scores
from test_online import in_pieces

from asrpipe.config.load import load_config
from asrpipe.errors import InputError
from asrpipe.features.transforms import as_model_input
from asrpipe.inference.loading import load_system
from asrpipe.models.conv import ConvEncoder
from asrpipe.models.speaker_summary import STRENGTH, SpeakerSummary
from asrpipe.recognition.online_scores import OnlineScores


def make_encoder(speaker_summary):
    torch.manual_seed(0)
    sizes = {"dim": 16, "layers": 4, "kernel": 3, "expansion": 2, "channels": 4, "front_blocks": 0, "subsampling": 3}
    return ConvEncoder(13, **sizes, dropout=0, speaker_summary=speaker_summary).eval()


def as_if_trained(module):
    """A new summary changes nothing, so a test of one would prove nothing."""
    for name, weights in module.named_parameters():
        if "to_changes" in name:
            torch.nn.init.normal_(weights, std=0.2)
    return module


@pytest.fixture(scope="module")
def adapted(hybrid_config):
    experiment = Experiment(hybrid_config, hybrid_config.with_name("exp"))
    experiment.run("train.epochs=8", "model.encoder.speaker_summary=30", "model.average_shifts=true")
    return experiment


def test_each_frame_gets_the_summary_of_the_frames_up_to_it():
    torch.manual_seed(0)
    summary, hidden = as_if_trained(SpeakerSummary(dim=6, frames=4, blocks=1)), torch.randn(1, 9, 6)
    [(scales, shifts)] = summary(hidden)
    for frame in range(9):
        total = summary.describe(hidden[0, max(0, frame - 3) : frame + 1]).sum(dim=0)
        scale, shift = summary.to_changes(F.layer_norm(total, total.shape)).chunk(2)
        torch.testing.assert_close(scales[0, frame], 1 + STRENGTH * scale.tanh())
        torch.testing.assert_close(shifts[0, frame], STRENGTH * shift)


def test_training_starts_from_the_encoder_without_a_summary():
    features, lengths = torch.randn(2, 50, 13), torch.tensor([50, 50])
    torch.testing.assert_close(make_encoder(30)(features, lengths), make_encoder(0)(features, lengths))


def test_it_looks_further_back_and_no_further_ahead():
    encoder, features = as_if_trained(make_encoder(30)), torch.randn(1, 180, 13, requires_grad=True)
    encoder(features, torch.tensor([180]))[0, 120 // 3, 0].backward()
    seen = features.grad[0].abs().sum(dim=1).nonzero()
    assert (120 - seen.min(), seen.max() - 122) == encoder.context
    left, right = make_encoder(0).context
    assert encoder.context[0] > left + 30 and encoder.context[1] == right


@pytest.mark.parametrize("frames", [1, 20, 70])
def test_padding_does_not_reach_the_summary(frames):
    encoder, features = as_if_trained(make_encoder(30)), torch.randn(2, 100, 13)
    features[0, frames:] = 0
    alone = encoder(features[:1, :frames], torch.tensor([frames]))[0]
    beside = encoder(features, torch.tensor([frames, 100]))[0, : len(alone)]
    torch.testing.assert_close(beside, alone, atol=1e-5, rtol=1e-4)


def test_it_learns_and_is_exported(adapted, tmp_path):
    assert adapted.results()["test", "graph"]["wer"] <= 10
    [summary] = load_system(adapted.folder, "cpu").scorer.model.encoder.summaries
    assert summary.to_changes.weight.abs().max() > 0.01
    asrpipe("export", adapted.folder, tmp_path / "model")
    assert_same_scores(adapted.folder, tmp_path / "model")


def test_a_stream_gets_the_scores_of_the_whole_utterance(adapted):
    system = load_system(adapted.folder, "cpu")
    features = np.random.default_rng(0).standard_normal((500, system.config.features.dim), np.float32)
    online, parts = OnlineScores(system, "pdf"), []
    for piece, is_last in in_pieces(features, seed=0):
        online.accept(piece)
        parts.append(online.take(None, is_last))
    parts = [part for part in parts if part is not None]
    assert len(parts) > 10
    whole = system.scores_of(as_model_input(features, None, system.config.features))
    np.testing.assert_allclose(np.concatenate(parts), whole, atol=1e-4)


def test_an_encoder_without_a_summary_refuses_the_key():
    with pytest.raises(InputError, match="speaker_summary"):
        load_config("demo", ["model.encoder={type: conformer, speaker_summary: 30}"])
