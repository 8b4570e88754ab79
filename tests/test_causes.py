"""Dividing errors by their cause, and the advice that follows from the figures."""

import random

import pytest
from builders import scored

from asrpipe.config.load import load_config
from asrpipe.scoring.advice import advise, vocabulary_cure
from asrpipe.scoring.causes import KnownWords

KNOWN = KnownWords(vocabulary={"a", "b", "new"}, training={"a", "b", "rare"})
CURES = {"graph": "Widen it."}


def test_each_error_goes_to_the_class_of_its_word():
    row = scored([("a odd b", "a b a b"), ("new rare", "new a"), ("new a b", "b a"), ("a b", "a a b")], KNOWN)
    assert row.by_cause == {"outside_vocabulary": (2, 3, 1), "unseen": (2, 1, 0), "other": (6, 2, 1)}


def test_the_classes_sum_to_the_totals():
    chance = random.Random(0)
    texts = [" ".join(chance.choices(["a", "b", "new", "odd"], k=chance.randint(0, 7))) for _ in range(400)]
    row = scored(list(zip(texts[::2], texts[1::2], strict=True)), KNOWN)
    said = " ".join(texts[::2]).split()
    assert [counts.words for counts in row.by_cause.values()][:2] == [said.count("odd"), said.count("new")]
    assert [sum(column) for column in zip(*row.by_cause.values(), strict=True)][:2] == [len(said), row.total.errors]


def test_what_cannot_be_told_is_not_counted():
    row = scored([("a odd", "a b")], KnownWords(vocabulary=None, training=None))
    assert row.by_cause == {"outside_vocabulary": (0, 0, 0), "other": (2, 1, 0)}


@pytest.mark.parametrize(
    ("pairs", "advice"),
    [
        ([("a odd", "a b")], "100% of the errors of graph on test are on words outside its vocabulary, which are 50%"),
        ([("a new", "a b")], "words that training never saw"),
        ([("A B odd", "a b a")], "differ in letter case"),
        ([("a b", "")] * 5, "100% of the errors of graph on test are deletions"),
        ([("a", "a b b")] * 5, "are insertions"),
        ([("a b a b a", "b b b b b"), ("a", "a")] * 4, "The speaker 's0' of test has an error rate of 60%"),
        ([("a new", "b new")], None),
        ([("a odd", "a b"), *[("a b", "a b")] * 50], None),
    ],
)
def test_a_figure_with_a_usual_cure_gets_one_piece_of_advice(pairs, advice):
    rows = [scored(pairs, KNOWN)] * 2
    assert [advice in sentence for sentence in advise(rows, CURES)] == ([True] if advice else [])


def test_one_word_in_another_unicode_form_does_not_hide_the_other_advice():
    form, vocabulary = advise([scored([("odd odd \u00e0", "a b a\u0300")], KNOWN)], CURES)
    assert "text.unicode=NFC" in form and vocabulary.endswith("Widen it.")


@pytest.mark.parametrize(
    ("rates", "chosen", "advice"),
    [
        ((9, 8, 7), 3, "higher"),
        ((7, 8, 9), 1, "lower"),
        ((9, 7, 8), 2, None),
        ((7, 7, 7), 3, None),
        ((9, 7, 7), 3, None),
    ],
)
def test_a_weight_at_the_edge_of_its_grid(rates, chosen, advice):
    sweep = [[lm_weight, 0, rate] for lm_weight, rate in enumerate(rates, 1)]
    row = scored([("a b", "a a")], KNOWN, weights={"lm_weight": chosen, "word_penalty": 0}, sweep=sweep)
    cures = [sentence.partition("grid. ")[2] for sentence in advise([row], CURES)]
    assert cures == ([f"Try {advice} values in decoders.graph.lm_weights."] if advice else [])


@pytest.mark.parametrize(
    ("setting", "units", "cure"),
    [
        ("seed=0", "char", "lang.lm_units=subword"),
        ("seed=0", "phone", "lang.lexicon"),
        ("decoders.graph.lm=a.arpa", "char", "an LM that has them, or use a decoder of type prefix"),
        ("lang.graph=graph", "char", "Build its graph"),
        ("text.split=characters", "char", "transcribed speech"),
        ("decoders.graph={type: prefix, unknown_penalty: null}", "char", "decoders.graph.unknown_penalty"),
    ],
)
def test_the_cure_for_unknown_words_suits_the_decoder(setting, units, cure):
    config = load_config("ctc", ["data.train=train", "data.dev=dev", setting])
    assert cure in vocabulary_cure("graph", config.decoders["graph"], config, units, "split" in setting)
