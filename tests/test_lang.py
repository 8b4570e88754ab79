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
from asrpipe.decoding.graph_builder import build_graph
from asrpipe.errors import InputError
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.arpa_writer import write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lexicon import read_lexicon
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
    model = train_kneser_ney(sentences, order)
    words = model.words
    write_arpa(tmp_path / "lm.arpa", model)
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
        pytest.param("read 1\tR EH D\nread 1\tR IY D\n", 1, id="lexiconp without decimals"),
        pytest.param("read 1 R EH D\nread 5e-01 R IY D\n", 0.5, id="exponent"),
        pytest.param("read 1 0.21 1.30 0.95 R EH D\nread 0.5 0.08 0.70 1.10 R IY D\n", 0.5, id="lexiconp_silprob"),
        pytest.param("read 1 0.21 1.30 0.95 R EH D\nread 1 0.08 0.70 1.10 R IY D\n", 1, id="silprob, all 1"),
        pytest.param("read\t1\t0.21\t1\t0.95\tR EH D\nread\t0.5\t0\t1\t1\tR IY D\n", 0.5, id="from a spreadsheet"),
        pytest.param("read\tR EH D\nread\t0.5\t0.08\t0.7\t1.1\tR IY D\n", 0.5, id="MFA, none and four"),
        pytest.param("read\t1.0\t0.2\t1.3\t0.9\tR EH D\nread\t0.5\tR IY D\n", 0.5, id="MFA, four and one"),
        pytest.param("read R EH D\nread 0.5 R IY D\n", 0.5, id="none and one"),
        pytest.param("read\t1.0\tR EH D #1\nread\t0.5\tR IY D #12\n", 0.5, id="lexiconp_disambig"),
    ],
)
def test_lexicon_forms(tmp_path, text, second):
    (tmp_path / "lexicon").write_text(text)
    units = Units.phones(read_lexicon(tmp_path / "lexicon"))
    assert units.lexicon == {"read": {("R", "EH", "D"): 1, ("R", "IY", "D"): second}}
    assert Units.from_dict(units.as_dict()) == units
    assert units.spell(["read", "other"]) == ["R", "EH", "D", "<unk>"]


@pytest.mark.parametrize(
    ("text", "first", "second"),
    [
        ("a 1 2 3 4 5\nb 2 1\n", "1 2 3 4 5", "2 1"),
        ("a 1.0 1 2 3 4 5\nb 1 2 1\n", "1 2 3 4 5", "2 1"),
        ("a 1.0 0.2 1.1 0.9 1 2\nb 1 0.3 1 1 2\n", "1 2", "2"),
        ("a 1.0 m a 1\nb 1 m a 2\n", "m a 1", "m a 2"),
        ("a\t1.0\t0.2\t1.1\t0.9\tS 2 n\nb\t2 l\n", "S 2 n", "2 l"),  # as in X-SAMPA
    ],
)
def test_phones_may_be_numerals(tmp_path, text, first, second):
    (tmp_path / "lexicon").write_text(text)
    assert read_lexicon(tmp_path / "lexicon") == {"a": {tuple(first.split()): 1}, "b": {tuple(second.split()): 1}}


def test_stored_units_keep_the_numbers_that_they_were_trained_with_as_phones():
    units = Units.phones({"to": {("0.2", "1.1", "0.9", "t", "u"): 0.5}})
    assert Units.from_dict(units.as_dict()) == units


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a A\nb\n", ":2: 'b' has no phones"),
        ("a A\nb 0.5 0.2 1.1 0.9\n", ":2: 'b' has no phones"),
        ("a 0.5 A\nb 3 B", ":2: '3' is not a probability"),
        ("a 0,5 A", ":1: '0,5' is not a probability"),
        ("a A\nb -0.7 B", ":2: '-0.7' is not a probability"),
        ("a A\nb 0.5 0.2 B", ":2: '0.2' cannot be a phone"),
        ("a A\nb c\t0.5\tB C", ":2: '0.5' cannot be a phone"),
        ("a A\nb <eps> B", ":2: '<eps>' cannot be a phone"),
    ],
)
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
    build_graph(units, lm_from(tmp_path, ARPA), "lm", tmp_path)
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
        build_graph(units, read_arpa(folder / name), name, tmp_path)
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
        build_graph(units, lm_from(tmp_path, ARPA), "lm", tmp_path)
