"""Features, scores and searches that get their input in pieces, against the same on the whole."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from test_encoders import ENCODERS
from untrained import untrained_checkpoint

from asrpipe.config.decoders import GraphDecoderConfig, GreedyDecoderConfig, PrefixDecoderConfig
from asrpipe.config.features import ExtractionConfig
from asrpipe.features.online import OnlineFeatures
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.transforms import as_model_input
from asrpipe.inference.loading import load_system
from asrpipe.lattices.weights import Weights
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.online_scores import OnlineScores


def in_pieces(array, seed, count=25):
    """Pairs of a piece, which may be empty, and whether it is the last."""
    cuts = [0, *np.sort(np.random.default_rng(seed).integers(0, len(array) + 1, count)), len(array)]
    return [(array[start:end], number == count) for number, (start, end) in enumerate(pairwise(cuts))]


@pytest.mark.parametrize("length", [0, 90, 399, 400, 561, 5003])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"snip_edges": False, "type": "mfcc", "htk_compat": True},
        {"frame_shift": 40},
        {"frame_shift": 40, "snip_edges": False},
        {"frame_shift": 24, "snip_edges": False, "dither": 0},
    ],
)
def test_features(options, length):
    extractor = FeatureExtractor(ExtractionConfig(**options))
    samples = np.random.default_rng(0).normal(0, 5, length).astype(np.float32)
    for seed in range(5):
        online = OnlineFeatures(extractor)
        features = np.concatenate([online.accept(*piece) for piece in in_pieces(samples, seed)])
        np.testing.assert_allclose(features, extractor(samples), atol=1e-3)


@pytest.mark.parametrize(("hybrid", "average_shifts"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("kind", ENCODERS)
def test_scores_need_only_their_context(tmp_path, kind, hybrid, average_shifts):
    checkpoint = untrained_checkpoint(tmp_path, kind, hybrid, {"deltas": 1, "splice": (1, 2)}, average_shifts)
    system = load_system(checkpoint, "cpu")
    features = torch.randn(1000, system.config.features.dim).numpy()
    whole = system.scores_of(as_model_input(features, None, system.config.features))
    widths = []
    system.scorer.model.register_forward_pre_hook(lambda model, batch: widths.append(batch[0].features.shape[1]))
    online, scores = OnlineScores(system, system.config.model.main_head_name), []
    for piece, is_last in in_pieces(features, seed=0, count=40):
        online.accept(piece)
        scores.append(online.take(None, is_last))
    np.testing.assert_allclose(np.concatenate([part for part in scores if part is not None]), whole, atol=1e-4)
    assert widths == [1000] if system.scorer.shape.context is None else max(widths) < 300


@pytest.mark.parametrize(
    "config",
    [
        GraphDecoderConfig(),
        GraphDecoderConfig(skip_blanks=0.6, blank_penalty=0.5),
        PrefixDecoderConfig(),
        GreedyDecoderConfig(),
    ],
    ids=["graph", "skipping", "prefix", "greedy"],
)
def test_searches(finished, config):
    system = load_system(finished.folder, "cpu")
    decoder = system.open_decoder(SystemDecoder("any", config, finished.folder / "graph_graph"))
    scores = np.concatenate(
        [matrix for _, matrix in system.main_scores(system.open_store(finished.folder / "features/test"))]
    )
    weights = Weights(0.3)
    expected = decoder.timed(decoder.search(scores, weights), weights)
    searches = [decoder.start_search(weights) for _ in range(2)]  # side by side, as in two streams
    partials = []
    for piece, _ in in_pieces(scores, seed=0):
        for search in searches:
            search.accept(piece)
        partials.append(searches[0].partial())
    assert [search.finish() for search in searches] == [expected, expected]
    words = [word.word for word in expected]
    halfway = partials[len(partials) // 2]
    assert partials[-1] == words and 2 < len(halfway) < len(words) and halfway[:-1] == words[: len(halfway) - 1]
