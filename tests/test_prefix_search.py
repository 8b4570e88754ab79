import json
import math
from collections import defaultdict
from itertools import product

import numpy as np
import pytest
import reference
import torch
from test_lang import ARPA, lm_from

from asrpipe.ctcdecode import CTCBeamDecoder
from asrpipe.decoding.prefix_search import PrefixOptions, prefix_search
from asrpipe.decoding.vocabulary import make_vocabulary

CHARACTERS, SUBWORDS = ["", " ", "a", "b"], ["", " a", "b", " ab", "a"]


def random_log_probs(seed, frames, classes):
    return torch.tensor(np.random.default_rng(seed).normal(0, 2, (frames, classes))).log_softmax(1).float().numpy()


def scores_by_units(found):
    return {tuple(units[:length].tolist()): score for units, _, length, score, *_ in zip(*found, strict=True)}


@pytest.mark.parametrize("spellings", [CHARACTERS, SUBWORDS])
@pytest.mark.parametrize("words", ["any", "open LM", "closed LM", "lexicon", "lexicon and LM"])
def test_an_unlimited_beam_equals_brute_force(tmp_path, spellings, words):
    table, model = reference.arpa_table(ARPA), lm_from(tmp_path, ARPA) if "LM" in words else None
    lexicon = ["ab", "b"] if "lexicon" in words else None
    allowed = lexicon or (["a", "ab", "b"] if words == "closed LM" else None)
    vocabulary = make_vocabulary(spellings, model, lexicon, None if words == "closed LM" else 2.0)

    def lm_log_prob(sentence):
        total, history = 0, ["<s>"]
        for word in [*sentence, "</s>"] if model else []:
            known = (word,) in table
            total += math.log(10) * (reference.arpa_log10(table, history, word) if known else 0) - 2 * (not known)
            history = [word] if known else []
        return total

    for seed in range(6):
        log_probs, sums = random_log_probs(seed, seed, len(spellings)), defaultdict(float)
        for path in product(range(len(spellings)), repeat=seed):
            sums[reference.collapse(path)] += math.exp(log_probs[range(seed), path].sum())
        sentences = {units: "".join(spellings[unit] for unit in units).split() for units in sums}
        expected = {
            units: math.log(sums[units]) + 0.7 * lm_log_prob(sentence) + 0.4 * len(sentence)
            for units, sentence in sentences.items()
            if allowed is None or set(sentence) <= set(allowed)
        }
        found = prefix_search(log_probs, vocabulary, PrefixOptions(5000, lm_weight=0.7, word_bonus=0.4), 5000)
        assert {k: v for k, v in scores_by_units(found).items() if v > -500} == pytest.approx(expected, abs=1e-3)
        assert (np.diff(found.scores) <= 0).all()


def textbook_search(log_probs, width):
    beam = {(): (1.0, 0.0)}
    for probs in np.exp(log_probs.astype(float)):
        grown = defaultdict(lambda: np.zeros(2))
        for prefix, (in_blank, in_unit) in beam.items():
            grown[prefix] += (in_blank + in_unit) * probs[0], in_unit * probs[prefix[-1]] if prefix else 0
            for unit in range(1, len(probs)):
                grown[*prefix, unit][1] += (in_blank + in_unit * (prefix[-1:] != (unit,))) * probs[unit]
        beam = dict(sorted(grown.items(), key=lambda item: -item[1].sum())[:width])
    return {prefix: math.log(sum(masses)) for prefix, masses in beam.items()}


@pytest.mark.parametrize("width", [1, 3, 20])
def test_a_narrow_beam_equals_the_textbook_search_and_its_times_rise(width):
    vocabulary = make_vocabulary(SUBWORDS, None, None, None)
    for seed in range(10):
        log_probs = random_log_probs(seed, 150 if seed == 0 else 25, 5)
        found = prefix_search(log_probs, vocabulary, PrefixOptions(width), width)
        assert scores_by_units(found) == pytest.approx(textbook_search(log_probs, width), abs=1e-3)
        assert all(
            (np.diff(frames[:length]) > 0).all() for frames, length in zip(found.frames, found.lengths, strict=True)
        )


def best_texts(decoder, labels, probs, *lengths):
    tokens, _, _, out_lengths = decoder.decode(torch.as_tensor(probs), *lengths)
    return [
        "".join(labels[token] for token in row[0, : length[0]]) for row, length in zip(tokens, out_lengths, strict=True)
    ]


def test_ctcdecodes_own_cases(shared):
    fixture = json.loads((shared / "formats/ctc/ctcdecode.json").read_text())
    labels, cases, settings = fixture["labels"], fixture["cases"], {"blank_id": fixture["blank"], "beam_width": 20}
    probs = torch.tensor([case["probs"] for case in cases])
    assert best_texts(CTCBeamDecoder(labels, **settings), labels, probs) == [case["beam"] for case in cases]
    in_logs = CTCBeamDecoder(labels, **settings | {"beam_width": 60_000}, log_probs_input=True)
    assert best_texts(in_logs, labels, probs.log()) == [case["exact_best_by_enumeration"] for case in cases]
    with_lm = CTCBeamDecoder(labels, shared / "formats/arpa/kenlm/test.arpa", **settings)
    assert best_texts(with_lm, labels, probs[1:]) == [cases[1]["beam_with_kenlm_test_arpa_ctcdecode_specific"]]


def test_pyctcdecodes_case(shared):
    fixture = json.loads((shared / "formats/ctc/pyctcdecode_libri.json").read_text())
    decoder = CTCBeamDecoder(fixture["labels"], blank_id=fixture["blank"])
    probs = torch.tensor([fixture["logits"]]).float().softmax(2)
    assert best_texts(decoder, fixture["labels"], probs)[0].strip() == fixture["expected"]


def test_the_drop_ins_shapes_lengths_times_and_scores():
    probs = torch.eye(3)[torch.tensor([[0, 1, 1, 0, 2], [2, 0, 2, 1, 1], [1] * 5])] * 0.97 + 0.01
    tokens, scores, timesteps, lengths = CTCBeamDecoder("_ab", beam_width=100).decode(probs, torch.tensor([5, 3, 0]))
    assert tokens.shape == timesteps.shape == (3, 100, 5) and scores.shape == lengths.shape == (3, 100)
    assert lengths[:, 0].tolist() == [2, 2, 0] and tokens[:2, 0, :2].tolist() == [[1, 2], [2, 2]]
    assert timesteps[:2, 0, :2].tolist() == [[1, 4], [0, 2]] and (scores[:, :-1] <= scores[:, 1:]).all()
    likelihood = torch.nn.functional.ctc_loss(probs[0].log(), torch.tensor([1, 2]), [5], [2], reduction="sum")
    assert scores[0, 0] == pytest.approx(likelihood.item(), abs=1e-5)


def test_the_lm_its_weights_and_the_cutoffs_take_effect(tmp_path):
    (tmp_path / "lm").write_text(ARPA)
    probs = [[[0.0, 0.0, 0.45, 0.55]]]
    decoder = CTCBeamDecoder("_ ab", tmp_path / "lm")
    assert best_texts(decoder, "_ ab", probs) == ["b"]
    decoder.reset_params(1, 0)
    assert best_texts(decoder, "_ ab", probs) == ["a"]
    assert (decoder.character_based(), decoder.max_order(), decoder.dict_size()) == (False, 2, 3)
    for cutoff in ({"cutoff_top_n": 1}, {"cutoff_prob": 0.5}):
        assert best_texts(CTCBeamDecoder("_ ab", tmp_path / "lm", alpha=1, **cutoff), "_ ab", probs) == ["b"]
    (tmp_path / "letters").write_text(ARPA.replace("ab", "c"))
    assert best_texts(
        CTCBeamDecoder("_ab", tmp_path / "letters", 1), "_ab", [[[0, 0.4, 0.6], [0, 0.5, 0.5], [0, 0, 1]]]
    ) == ["ab"]


def test_the_drop_in_refuses_bad_input(tmp_path):
    decoder, probs = CTCBeamDecoder("_ab"), torch.full((1, 2, 3), 1 / 3)
    for arguments, message in [
        ([probs[:, :, :2]], "3 labels"),
        ([probs, [3]], "seq_lens"),
        ([probs.log()], "log_probs_input"),
        ([probs * torch.nan], "NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            decoder.decode(*arguments)
    (tmp_path / "lm").write_text(ARPA)
    with pytest.raises(ValueError, match="letter case"):
        CTCBeamDecoder("_ AB", tmp_path / "lm")
