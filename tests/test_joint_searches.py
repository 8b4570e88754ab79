"""The attention decoder's searches and the transducer's, against the torch heads' losses of every possible sentence."""

import math
from itertools import product

import numpy as np
import pytest
import reference
import torch
import torch.nn.functional as F
from test_lang import ARPA, lm_from

from asrpipe.config.decoders import AttentionDecoderConfig, TransducerDecoderConfig
from asrpipe.config.model import ModelConfig
from asrpipe.decoding.attention_search import AttentionDecoder
from asrpipe.decoding.transducer_search import TransducerDecoder
from asrpipe.decoding.vocabulary import make_vocabulary
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights
from asrpipe.models.batch import Batch
from asrpipe.models.model import Model

UNITS = Units("char", ["<blk>", "<space>", "a", "b"])
CLASSES, DIM = 4, 8
WEIGHTS = Weights(lm_weight=0.7, word_penalty=-0.5)
UNLIMITED = {"width": 10_000, "beam": 400}
HEADS = {
    "attention": {"type": "attention", "dim": DIM, "attention_heads": 2, "kernel": 3, "label_smoothing": 0},
    "transducer": {"type": "transducer", "dim": DIM, "context": 2, "band": 100},
}


def random_head(kind, seed):
    torch.manual_seed(seed)
    head = Model(ModelConfig(heads={"ctc": {}, kind: HEADS[kind]}), 8, {"units": CLASSES}).named_heads[kind].eval()
    for parameter in head.parameters():  # so that no bias or scale has a neutral value
        parameter.data += 0.3 * torch.randn_like(parameter)
    return head


def random_scores(head, frames):
    return head.search_scores(2 * torch.randn(1, frames, CLASSES + DIM))[0]


def decoder_of(head, vocabulary=None, **keys):
    config, decoder = {
        "attention": (AttentionDecoderConfig, AttentionDecoder),
        "transducer": (TransducerDecoderConfig, TransducerDecoder),
    }[head.name]
    vocabulary = vocabulary or make_vocabulary(UNITS.spellings, None, None, None)
    return decoder(config(**keys), UNITS, vocabulary).with_search_weights(head.search_weights())


@torch.no_grad()
def log_likelihood(head, scores, units):
    batch = Batch(None, torch.tensor([len(scores)]), torch.tensor([units], dtype=int), torch.tensor([len(units)]))
    return -head.compute_loss(scores[None], batch.lengths, batch)[0].item()


def ctc_log_likelihood(scores, units):
    lengths = torch.tensor(len(scores)), torch.tensor(len(units))
    return -F.ctc_loss(scores[:, :CLASSES], torch.tensor(units, dtype=int), *lengths, reduction="sum").item()


def word_score(units, words):
    sentence = UNITS.to_words(units)
    if words == "closed LM" and not set(sentence) <= {"a", "ab", "b"}:
        return -math.inf
    table, total, history = reference.arpa_table(ARPA), 0, ["<s>"]
    for word in [*sentence, "</s>"] if "LM" in words else []:
        known = (word,) in table
        total += math.log(10) * reference.arpa_log10(table, history, word) if known else -2
        history = [word] if known else []
    return WEIGHTS.lm_weight * (total - WEIGHTS.word_penalty * len(sentence))


@pytest.mark.parametrize("words", ["any", "open LM", "closed LM"])
@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("transducer", {}),
        ("attention", {"ctc_weight": 0.3}),
        ("attention", {"ctc_weight": 0}),
        ("attention", {"ctc_weight": 0.3, "mode": "rescore"}),
    ],
)
def test_an_unlimited_beam_equals_an_exhaustive_search(tmp_path, kind, keys, words):
    lm = lm_from(tmp_path, ARPA) if "LM" in words else None
    vocabulary = make_vocabulary(UNITS.spellings, lm, None, None if words == "closed LM" else 2.0)
    for frames in (1, 4):
        head = random_head(kind, seed=frames)
        scores = random_scores(head, frames)
        expected = {}
        for units in (units for length in range(frames + 1) for units in product((1, 2, 3), repeat=length)):
            acoustic = log_likelihood(head, scores, units)
            if share := keys.get("ctc_weight"):
                acoustic = (1 - share) * acoustic + share * ctc_log_likelihood(scores, units)
            expected[units] = acoustic + word_score(units, words)
        hypotheses = decoder_of(head, vocabulary, **UNLIMITED, **keys).hypotheses(scores.numpy(), WEIGHTS)
        found = {hypothesis.spelling.units: hypothesis.score for hypothesis in hypotheses if hypothesis.score > -150}
        assert found == pytest.approx({units: score for units, score in expected.items() if score > -150}, abs=1e-3)
        assert hypotheses[0].spelling.units == max(expected, key=expected.get)


@torch.no_grad()
def test_a_transducer_of_width_one_takes_each_frames_best_class():
    head = random_head("transducer", seed=0)
    scores, units, frames = random_scores(head, 60), [], []
    for frame, state in enumerate(scores[:, CLASSES:]):
        if best := int(head.join(state, head.predict(torch.tensor([units], dtype=int))[0, -1]).argmax()):
            units.append(best)
            frames.append(frame)
    [found] = decoder_of(head, width=1).hypotheses(scores.numpy(), Weights(1, 0))
    assert len(units) > 10 and (list(found.spelling.units), list(found.spelling.frames)) == (units, frames)


@pytest.mark.parametrize("kind", HEADS)
def test_scores_that_come_in_pieces_give_the_same_words(kind):
    head = random_head(kind, seed=1)
    scores, decoder = random_scores(head, 50).numpy(), decoder_of(head)
    search = decoder.start_search(WEIGHTS)
    assert search.partial() == []
    for piece in np.split(scores, [1, 1, 20, 21]):
        search.accept(piece)
    assert search.partial()
    assert search.finish() == decoder.timed(scores, WEIGHTS) != []
    assert decoder.start_search(WEIGHTS).finish() == decoder.best(scores[:0], WEIGHTS) == []


@pytest.mark.parametrize("ctc_weight", [0, 0.5])
def test_a_sentence_that_never_ends_is_cut_at_a_label_for_each_frame(ctc_weight):
    head = random_head("attention", seed=0)
    head.output.bias.data[0] = -1e4
    scores = random_scores(head, 30).numpy()
    spelling = decoder_of(head, ctc_weight=ctc_weight).hypotheses(scores, Weights(1, 0))[0].spelling
    assert 0 < len(spelling.units) <= 30
    assert list(spelling.frames) == sorted(spelling.frames) and spelling.frames[-1] < 30


@pytest.mark.parametrize("kind", HEADS)
def test_a_rows_loss_does_not_depend_on_the_padding_or_on_the_other_rows(kind):
    head = random_head(kind, seed=2)
    scores, labels = 2 * torch.randn(3, 12, CLASSES + DIM), torch.tensor([[1, 2, 3, 2, 1], [3, 1, 0, 0, 0], [0] * 5])
    batch = Batch(None, torch.tensor([12, 5, 0]), labels, torch.tensor([5, 2, 0]))
    alone = log_likelihood(head, scores[0], [1, 2, 3, 2, 1]) + log_likelihood(head, scores[1, :5], [3, 1])
    assert head.compute_loss(scores, batch.lengths, batch)[0].item() == pytest.approx(-alone, rel=1e-5)
