import bz2
import gzip
import json
import lzma
import math
import random
from itertools import islice

import numpy as np
import pytest
import reference
from builders import asrpipe
from test_lang import ARPA, lm_from

from asrpipe.errors import InputError
from asrpipe.lang import lm_store
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lm_lookup import for_kernels, perplexity, score_word
from asrpipe.lang.lm_mixing import fit_weights, mix_lms
from asrpipe.lang.lm_pruning import prune_lm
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
@pytest.mark.parametrize(("first_line", "definition"), [("", reference.arpa_log10), ("iARPA", reference.iarpa_log10)])
def test_models_with_any_holes_score_as_the_definition_says(tmp_path, seed, first_line, definition):
    chance, words = random.Random(seed), ["<s>", "</s>", "a", "b"]
    orders = [[(word,) for word in words]]
    orders += [sorted({tuple(chance.choices(words, k=n)) for _ in range(chance.randint(0, 12))}) for n in (2, 3, 4)]
    text = f"{first_line}\n\\data\\\n" + "".join(f"ngram {n}={len(ngrams)}\n" for n, ngrams in enumerate(orders, 1))
    for n, ngrams in enumerate(orders, 1):
        backoffs = [""] if n == 4 else ["", " -0.25", " 0.5"]
        text += f"\\{n}-grams:\n" + "".join(
            f"{-chance.random():.3f} {' '.join(g)}{chance.choice(backoffs)}\n" for g in ngrams
        )
    model, table = lm_from(tmp_path, text + "\\end\\\n"), reference.arpa_table(text)
    for _ in range(100):
        *context, word = chance.choices(words, k=chance.randint(1, 6))
        assert log10_prob(model, context, word) == pytest.approx(definition(table, context[-3:], word), abs=1e-4)


def test_iarpa_is_interpolated(tmp_path):
    model = lm_from(tmp_path, "iARPA\n\n" + ARPA)
    assert 10 ** log10_prob(model, ["a"], "b") == pytest.approx(10**-0.3 + 10**-0.4 * 10**-1.0, rel=1e-5)
    assert log10_prob(model, ["a"], "ab") == pytest.approx(-0.4 - 0.8)


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("ngram 1=5", "ngram 1=6", "6 1-grams, but there are 5"),
        ("ngram 2=3", "ngram 2=1", "1 2-grams, but there are 3"),
        ("ngram 2=3", "ngram 2=0", "0 2-grams, but there are 3"),
        ("ngram 2=3", "ngram 2=3\nngram 3=2", "2 3-grams, but there are 0"),
    ],
)
def test_wrong_counts_draw_a_warning_unless_the_file_is_cut(tmp_path, old, new, warning):
    text = ARPA.replace(old, new)
    if "ngram 3" in text:
        text = text.replace("\\end", "\\3-grams:\n\\end")
    (tmp_path / "lm").write_text(text)
    (tmp_path / "text").write_text("a b\n")
    outcome = asrpipe("lm", "ppl", tmp_path / "lm", tmp_path / "text")
    assert "log10 probability -0.600" in outcome.out and warning in outcome.err
    with pytest.raises(InputError, match="truncated"):
        lm_from(tmp_path, text.removesuffix("\\end\\\n"))


@pytest.mark.parametrize("damage", [(b"-0.3 a b", b"-0.4 a b"), (b"-0.3 a b", b"-0.3 a z")])
def test_a_compressed_lm_is_held_to_its_checksum(tmp_path, damage):
    stored = gzip.compress(ARPA.encode() + b"\n" * 200_000, compresslevel=0)
    with pytest.raises(InputError, match="gzip data is damaged"):
        lm_from(tmp_path, stored.replace(*damage))


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_texts_and_lms_may_be_compressed(tmp_path, suffix, module):
    text, plain, packed = tmp_path / "text", tmp_path / "lm", tmp_path / f"lm.{suffix}"
    text.write_bytes(module.compress(b"a b\nb\n"))
    for lm in (plain, packed):
        asrpipe("lm", "train", text, lm)
    assert module.decompress(packed.read_bytes()) == plain.read_bytes()
    assert asrpipe("lm", "ppl", packed, text).out == asrpipe("lm", "ppl", plain, text).out


def assert_sums_to_one(model, sentences):
    """After each beginning of some sentences, and of one reversed."""
    for sentence in (sentences[0], sentences[-1], sentences[0][::-1]):
        for length in range(len(sentence) + 1):
            history = ["<s>", *sentence[:length]]
            probabilities = [10 ** log10_prob(model, history, word) for word in model.words if word != "<s>"]
            assert min(probabilities) > 0 and sum(probabilities) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_high_orders_on_tiny_and_repeated_texts_are_distributions(seed):
    chance = random.Random(seed)
    alphabet = "abcdef"[: chance.randint(1, 6)]
    prompts = [chance.choices(alphabet, k=chance.randint(0, 12)) for _ in range(chance.choice([1, 3, 40]))]
    sentences = prompts * chance.randint(1, 4) + prompts[:1]
    assert_sums_to_one(train_kneser_ney(sentences, order=chance.randint(5, 9)), sentences)


def random_text(seed, alphabet="abcde"):
    chance = random.Random(seed)
    return [chance.choices(alphabet, [9, 5, 3, 1, 1], k=chance.randint(1, 8)) for _ in range(60)]


@pytest.mark.parametrize("size", [1, 15, 100, 10_000])
def test_a_pruned_lm_has_its_size_and_sums_to_one(size):
    whole = train_kneser_ney(random_text(0), 4, more_words="axy")
    pruned = prune_lm(whole, max_ngrams=size)
    assert pruned.words == whole.words and sum(pruned.sizes) == min(max(size, len(whole.words)), sum(whole.sizes))
    assert_sums_to_one(pruned, random_text(1))


def test_a_vocabulary_limit_and_a_count_cut_off():
    model = train_kneser_ney(random_text(0), 3, max_words=3, min_count=3)
    assert set(model.words) == {"<s>", "</s>", "<unk>", "a", "b", "c"}
    assert sum(model.sizes) < sum(train_kneser_ney(random_text(0), 3, max_words=3).sizes)
    assert_sums_to_one(model, random_text(1))


def test_a_mixture_has_the_weighted_probability_of_each_ngram_and_sums_to_one():
    texts = random_text(0), random_text(1, "edxya")
    models = train_kneser_ney(texts[0], 3), train_kneser_ney(texts[1], 2)
    mixed = mix_lms(models, [1, 3])
    assert_sums_to_one(mixed, [*texts[0], *texts[1]])
    for *history, word in (sentence[:3] for sentence in texts[0] if len(sentence) > 2):
        first, second = (10 ** log10_prob(model, history, word) * (word in model.numbers) for model in models)
        assert 10 ** log10_prob(mixed, history, word) == pytest.approx(0.25 * first + 0.75 * second, rel=1e-4)


def test_the_fitted_weights_are_the_shares_of_the_texts():
    models = [train_kneser_ney([[word] * 30], 1) for word in "ab"]
    assert fit_weights(models, [["a"] * 300 + ["b"] * 700 + ["unknown"] * 50]) == pytest.approx([0.3, 0.7], abs=0.01)


def test_pruning_beats_count_cut_offs_of_the_same_size(shared):
    with lzma.open(shared / "novels/novels.txt.xz", "rt") as novels:
        train = [line.split() for line in islice(novels, 20_000)]
    paths = (shared / "LibriSpeech/dev-mini").rglob("*.txt")
    dev = [line.split()[1:] for path in paths for line in path.read_text().splitlines()]
    cut = train_kneser_ney(train, 3, min_count=3)
    pruned = prune_lm(train_kneser_ney(train, 3), max_ngrams=sum(cut.sizes))
    assert perplexity(pruned, dev)["ppl_without_oovs"] < perplexity(cut, dev)["ppl_without_oovs"]


def test_mix_and_prune_from_the_command_line(tmp_path, kaldi, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"one": random_text(0), "two": random_text(1, "edxya"), "dev": random_text(2)}.items():
        (tmp_path / name).write_text("".join(" ".join(words) + "\n" for words in text))
        asrpipe("lm", "train", name, f"{name}.arpa", "--vocab-size=10")
    assert float(asrpipe("lm", "mix", "one.arpa", "two.arpa", "mixed.gz", "--dev", "dev").out.split()[0]) > 0.9
    asrpipe("lm", "prune", "mixed.gz", "loose", "--threshold=1e-4")
    asrpipe("lm", "prune", "mixed.gz", "tight", "--size=30")
    sizes = [sum(read_arpa(tmp_path / name).sizes) for name in ("tight", "loose", "mixed.gz")]
    assert 30 == sizes[0] < sizes[1] < sizes[2]
    assert_sums_to_one(read_arpa(tmp_path / "loose"), random_text(2))
    assert "Warn" not in kaldi("arpa2fst loose G.fst 2>&1").title()
    for arguments, message in [
        (("prune", "mixed.gz", "out"), "--size N"),
        (("prune", "mixed.gz", "mixed.gz", "--size=9"), "a file that the command reads"),
        (("mix", "one.arpa", "two.arpa", "out", "--weights=1"), "with 2 numbers"),
        (("mix", "one.arpa", "two.arpa", "--weights=1,1"), "number of files"),
        (("train", "one", "out", "--size=9"), "is for 'lm prune'"),
    ]:
        assert message in asrpipe("lm", *arguments, status=2).err


def test_a_text_that_occurs_twice_leaves_room_for_what_it_lacks():
    """Nearly all counts are 2, so the discount for a count of 1 is estimated at 0.005."""
    pairs = [[f"a{n}", f"b{n}"] for n in range(100)]
    model = train_kneser_ney([*pairs, *pairs, pairs[0], ["x", "y"]], 2)
    assert 10 ** log10_prob(model, ["x"], "y") == pytest.approx(0.5, abs=0.01)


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
