import json
import math
import random

import numpy as np
import pytest
import reference
from builders import asrpipe
from test_lang import ARPA, lm_from

from asrpipe.lang import lm_store
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.lm_lookup import for_kernels, score_word
from asrpipe.lang.ngram import ROOT


def log10_prob(model, context, word):
    lm, state = for_kernels(model), ROOT
    for each in [*context, word]:
        log_prob, state = score_word(lm.nodes, state, model.numbers.get(each, lm.unknown))
    return log_prob / math.log(10)


def test_kenlms_expected_scores(shared):
    folder = shared / "formats/arpa/kenlm"
    expected, model = json.loads((folder / "expected.json").read_text()), read_arpa(folder / "test.arpa")
    for case in expected["test.arpa"]:
        assert log10_prob(model, case["context"], case["word"]) == pytest.approx(case["log10"], abs=1e-4), case
    missing = expected["test_nounk.arpa"]["log10_of_missing_unk"]
    assert log10_prob(read_arpa(folder / "test_nounk.arpa"), [], "nowhere") == pytest.approx(missing)


@pytest.mark.parametrize("seed", range(20))
def test_models_with_any_holes_score_as_the_definition_says(tmp_path, seed):
    chance, words = random.Random(seed), ["<s>", "</s>", "a", "b"]
    orders = [[(word,) for word in words]]
    orders += [sorted({tuple(chance.choices(words, k=n)) for _ in range(chance.randint(0, 12))}) for n in (2, 3, 4)]
    text = "\\data\\\n" + "".join(f"ngram {n}={len(ngrams)}\n" for n, ngrams in enumerate(orders, 1))
    for n, ngrams in enumerate(orders, 1):
        backoffs = [""] if n == 4 else ["", " -0.25", " 0.5"]
        text += f"\\{n}-grams:\n" + "".join(
            f"{-chance.random():.3f} {' '.join(g)}{chance.choice(backoffs)}\n" for g in ngrams
        )
    model, table = lm_from(tmp_path, text + "\\end\\\n"), reference.arpa_table(text)
    for _ in range(100):
        *context, word = chance.choices(words, k=chance.randint(1, 6))
        assert log10_prob(model, context, word) == pytest.approx(
            reference.arpa_log10(table, context[-3:], word), abs=1e-4
        )


def test_train_and_ppl(tmp_path):
    (tmp_path / "text").write_text("u1 a b\nu2 a\n")
    (tmp_path / "new").write_text("a b\n\nc\n")
    asrpipe("lm", "train", tmp_path / "text", tmp_path / "lm.gz", "--keyed", "--order", "2")
    figures = json.loads(asrpipe("lm", "ppl", tmp_path / "lm.gz", tmp_path / "new", "--json").out)
    p = reference.kneser_ney([["a", "b"], ["a"]], 2)
    bigrams = [("<s>", "a"), ("a", "b"), ("b", "</s>"), ("<s>", "<unk>"), ("<unk>", "</s>")]
    total = sum(math.log10(p((history,), word)) for history, word in bigrams)
    assert [figures[key] for key in ("log10_prob", "ppl", "words", "oovs")] == pytest.approx(
        [total, 10 ** (-total / 5), 3, 1]
    )
    (tmp_path / "empty").write_text("\n")
    assert "no words" in asrpipe("lm", "train", tmp_path / "empty", tmp_path / "x", status=2).err


def test_the_published_perplexities_of_the_librispeech_trigram(shared, tmp_path):
    (tmp_path / "text").write_text(
        "".join(path.read_text() for path in (shared / "LibriSpeech/dev-mini").rglob("*.txt"))
    )
    outcome = asrpipe("lm", "ppl", shared / "kaldi-librispeech/lm.arpa.gz", tmp_path / "text", "--keyed", "--json")
    figures = json.loads(outcome.out)
    assert [figures[key] for key in ("ppl", "ppl_without_oovs", "words", "oovs")] == pytest.approx(
        [359.9, 391.5, 4025, 137], abs=0.06
    )


def test_the_cache_is_mapped_follows_the_file_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(lm_store, "MIN_CACHED_BYTES", 0)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    parsed = lm_from(tmp_path, ARPA).nodes
    lm_store.load_lm(tmp_path / "lm.arpa")
    assert isinstance(lm_store.load_lm(tmp_path / "lm.arpa").nodes.base, np.memmap)
    [stored] = tmp_path.rglob("nodes.npy")
    for damage in (lambda data: data[:-7], lambda data: data[:-20] + b"\x7f" * 20):
        stored.write_bytes(damage(stored.read_bytes()))
        np.testing.assert_array_equal(lm_store.load_lm(tmp_path / "lm.arpa").nodes, parsed)
    lm_from(tmp_path, ARPA.replace("ab", "other"))
    assert "other" in lm_store.load_lm(tmp_path / "lm.arpa").words
