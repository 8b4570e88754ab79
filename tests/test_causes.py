"""Dividing errors by their cause, and the advice that follows from the figures."""

import random

from builders import scored

from asrpipe.scoring.causes import KnownWords

KNOWN = KnownWords(vocabulary={"a", "b", "new"}, training={"a", "b", "rare"})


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
