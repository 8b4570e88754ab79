import gzip
import json
import math
import random
import re
from itertools import product

import numpy as np
import pytest
import reference

from asrpipe.decoding.graph import load_graph
from asrpipe.errors import InputError
from asrpipe.lang.arpa import read_arpa, write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lexicon import read_lexicon
from asrpipe.lang.tlg import build_tlg
from asrpipe.lang.units import Units

ARPA = """\\data\\
ngram 1=5
ngram 2=3

\\1-grams:
-99 <s> -0.5
-0.9 </s>
-0.7 a -0.4
-0.8 ab -0.3
-1.0 b -0.2

\\2-grams:
-0.2 <s> a
-0.3 a b
-0.1 b </s>

\\end\\
"""


def lm_from(folder, text):
    (folder / "lm.arpa").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_arpa(folder / "lm.arpa")


@pytest.mark.parametrize(("size", "order"), [(1, 3), (5, 1), (5, 4), (150, 2), (150, 3)])
def test_kneser_ney_equals_its_definition_and_sums_to_one(tmp_path, size, order):
    chance = random.Random(size)
    sentences = [[f"w{int(chance.paretovariate(0.8))}" for _ in range(chance.randint(0, 6))] for _ in range(size)]
    words, tables = train_kneser_ney(sentences, order)
    write_arpa(tmp_path / "lm.arpa", words, tables)
    table, expected = reference.arpa_table((tmp_path / "lm.arpa").read_text()), reference.kneser_ney(sentences, order)
    for sentence in [*sentences[:6], ["w2", "<unk>", "w1"]]:
        history = tuple(word for word in ["<s>", *sentence[:3]] if word in words)[-order:][1:] if sentence else ()
        for context in (history, ("<s>",)[: order - 1]):
            ours = {word: 10 ** reference.arpa_log10(table, context, word) for word in words[1:]}
            assert ours == pytest.approx({word: expected(context, word) for word in ours}, rel=1e-4)
            assert sum(ours.values()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "variant",
    [
        "Made by a tool. The data begins at \\data\\\nngram 1=nr\n\n" + ARPA,
        ARPA.replace("ngram 1=5", "ngram  1 =     5").replace(" a", "\ta").replace("\n", "\r\n"),
        ARPA.replace("ngram 2=3", "ngram 2=3\nngram 3=0").replace("\\end", "\\3-grams:\n\\end"),
        ARPA.replace("ngram 2=3", "ngram 2=3\nngram 3=0"),
        ARPA.replace("-0.9 </s>", "-0.9 </s> 0.0"),
        gzip.compress(ARPA.encode()),
    ],
    ids=["prose", "padding", "empty order", "absent order", "zero back-off", "gzip"],
)
def test_harmless_arpa_variants(tmp_path, variant):
    np.testing.assert_array_equal(lm_from(tmp_path, variant).nodes, lm_from(tmp_path, ARPA).nodes)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("-0.3 a b", "nan a b", "lm.arpa:14: expected a log10 probability"),
        ("-0.3 a b", "-0.3 a", "lm.arpa:14: expected a log10 probability"),
        ("-0.3 a b", "-0.3 a z", "lm.arpa:14: the word 'z' has no unigram"),
        ("-0.3 a b", "-0.3 <s> a", "'<s> a' is listed twice"),
        ("\\2-grams:", "\\end\\", "lm.arpa:12: expected '\\2-grams:'"),
        ("\\end\\", "", "truncated"),
        ("\\data\\", "", "not an ARPA file"),
        ("<s>", "x", "no unigram for <s>"),
        ("\\data\\", "mmap lm http://kheafield.com/code format version 5\n\0", "KenLM binary"),
    ],
)
def test_harmful_arpa_variants(tmp_path, old, new, message):
    with pytest.raises(InputError, match=re.escape(message)):
        lm_from(tmp_path, ARPA.replace(old, new))


@pytest.mark.parametrize(
    ("text", "second"),
    [
        ("read R EH D\nread R IY D\n", 1),
        (";;; comment\nread  R EH D # past\nread(2)\tR IY D\n", 1),
        ("read 1.0 R EH D\nread 0.5 R IY D\n", 0.5),
    ],
)
def test_lexicon_forms(tmp_path, text, second):
    (tmp_path / "lexicon").write_text(text)
    units = Units.phones(read_lexicon(tmp_path / "lexicon"))
    assert units.lexicon == {"read": {("R", "EH", "D"): 1, ("R", "IY", "D"): second}}
    assert Units.from_dict(units.as_dict()) == units
    assert units.spell(["read", "other"]) == ["R", "EH", "D", "<unk>"]


@pytest.mark.parametrize(("text", "message"), [("a A\nb\n", ":2: 'b' has no phones"), ("a 0.5 A\nb B", ":2: other")])
def test_lexicon_faults(tmp_path, text, message):
    (tmp_path / "lexicon").write_text(text)
    with pytest.raises(InputError, match=message):
        read_lexicon(tmp_path / "lexicon")


def test_characters_round_trip():
    units = Units.characters(["voilà", "x\u00a0y"])
    assert units.to_words(units.numbers[symbol] for symbol in units.spell(["x\u00a0y", "là"])) == ["x\u00a0y", "là"]


def test_the_graph_is_ctc_times_lexicon_times_lm(tmp_path):
    """With a homophone, a word that begins another, a variant and a doubled phone."""
    lexicon = {"a": {("A",): 1.0}, "b": {("B",): 1.0, ("A",): 0.5}, "ab": {("A", "B", "B"): 1.0}}
    units, table = Units.phones(lexicon), reference.arpa_table(ARPA)
    build_tlg(units, lm_from(tmp_path, ARPA), "lm", tmp_path)
    graph, scores = load_graph(tmp_path), np.random.default_rng(0).normal(size=(5, 3))
    acoustic = {}
    for path in product(range(3), repeat=len(scores)):
        phones = tuple(units.symbols[label] for label in reference.collapse(path))
        acoustic[phones] = min(acoustic.get(phones, math.inf), -scores[range(len(scores)), path].sum())
    expected = {}
    for words in (words for length in range(6) for words in product(lexicon, repeat=length)):
        marked = ["<s>", *words, "</s>"]
        lm = -math.log(10) * sum(reference.arpa_log10(table, [marked[i]], word) for i, word in enumerate(marked[1:]))
        for variants in product(*(lexicon[word].items() for word in words)):
            if (phones := tuple(phone for said, _ in variants for phone in said)) in acoustic:
                cost = lm + acoustic[phones] - sum(math.log(probability) for _, probability in variants)
                expected[words] = min(cost, expected.get(words, math.inf))
    found = {tuple(map(graph.words.get, k)): v for k, v in reference.all_sentences(graph.fst, scores).items()}
    assert found == pytest.approx(expected, abs=0.02)


def test_the_graph_has_the_costs_that_kaldi_expects(shared, tmp_path):
    folder = shared / "formats/arpa/kaldi"
    units = Units.phones({"a": {("A",): 1.0}, "b": {("B",): 1.0}})
    for name in ("missing_backoffs.arpa", "unused_backoffs.arpa", "input.arpa"):
        build_tlg(units, read_arpa(folder / name), name, tmp_path)
    graph = load_graph(tmp_path)
    found = {
        " ".join(map(graph.words.get, k)): v for k, v in reference.all_sentences(graph.fst, np.zeros((6, 3))).items()
    }
    for sentence, cost in json.loads((folder / "expected.json").read_text())["input.arpa"][
        "cost_neg_ln_with_bos_eos"
    ].items():
        assert found[sentence] == pytest.approx(cost, abs=0.01)


@pytest.mark.parametrize("units", [Units.characters(["AB"]), Units.phones({word: {("X",): 1} for word in ("A", "B")})])
def test_an_lm_in_the_wrong_case_is_refused(tmp_path, units):
    with pytest.raises(InputError, match=r"only 0 of the LM's 3 words .* letter case"):
        build_tlg(units, lm_from(tmp_path, ARPA), "lm", tmp_path)
