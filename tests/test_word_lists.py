"""Words that are given at run time."""

from itertools import product

import numpy as np
import pytest
import soundfile
from builders import asrpipe, speak

from asrpipe import InputError, Transcriber
from asrpipe.phrases import spotting
from asrpipe.phrases.word_list import Phrase, read_word_list


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_list_as_people_save_it(tmp_path, encoding):
    lines = "# names\n\nZYXEL\nAda   Lovelace :10 /EY D AH/ \nZoë\t2.5\nAC/DC\nZYXEL\n"
    (tmp_path / "words").write_text(lines, encoding, newline="\r\n")
    expected = (Phrase("ZYXEL"), Phrase("Ada Lovelace", 10, "EY D AH"), Phrase("Zoë", 2.5), Phrase("AC/DC"))
    assert read_word_list(tmp_path / "words") == expected
    assert read_word_list(["ZYXEL", ("Ada Lovelace", 10, "EY D AH"), {"text": "Zoë", "weight": 2.5}]) == expected[:3]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ZYXEL", "must be a list"),
        (["A", "B :often"], r"words\[1\]: 'often' is no weight"),
        ({"A": 0}, "above 0"),
        (["A :nan"], "above 0"),
        (["A /B"], "A PRONUNCIATION"),
        ([7], "expected a text"),
        (["A"] * 100_001, "at most 100,000"),
    ],
    ids=range(7),
)
def test_a_faulty_list_is_refused(words, message):
    with pytest.raises(InputError, match=message):
        read_word_list(words)


def test_the_match_of_a_chain_equals_brute_force():
    chance = np.random.default_rng(0)
    states = np.array([(0, 1, False), (2, 2, True), (3, 0, False)], spotting._STATE)
    chains = np.array([(0, 3, 0, 0)], spotting._CHAIN)
    for _ in range(20):
        excess, cuts = chance.normal(size=(4, 7)).astype(np.float32), chance.uniform(size=8)
        best = {}
        for start, *lengths in product(range(7), range(1, 7), range(7), range(1, 7)):
            columns = [
                state["staying" if frame else "entering"]
                for state, length in zip(states, lengths, strict=True)
                for frame in range(length)
            ]
            if (end := start + len(columns)) <= 7:
                gain = -(cuts[start] + excess[columns, range(start, end)].sum() + cuts[end] + 0.5)
                best[end] = max(best.get(end, (-np.inf,)), (gain, start))
        expected = [[0, gain, start, end] for end, (gain, start) in sorted(best.items()) if gain > 0]
        found = spotting._match(excess, states, chains, cuts, np.array([0.5]), np.inf)
        np.testing.assert_allclose([list(hit) for hit in found], expected, atol=1e-5)


@pytest.mark.parametrize("decoder", ["graph", "greedy"])
def test_a_ctc_model_hears_a_listed_word_in_that_call_only(finished, decoder):
    model = Transcriber(finished.folder, decoder=decoder, vad=False)
    audio = speak(["ab", "dcab", "ca"], np.random.default_rng(0))
    before = model.transcribe(audio, 16000).text
    assert model.transcribe(audio, 16000, words=["Dcab", "bcdb"]).text == "ab Dcab ca" != before
    assert model.transcribe(audio, 16000, words=["R2-D2 /dcab/"]).text == "ab R2-D2 ca"
    assert model.transcribe(audio, 16000).text == before


@pytest.fixture(scope="module")
def city(an4):
    """The graph's words are in capitals, so one in lower case comes from a list."""
    return next(path for path, text in an4.utterances.items() if text == "P I T T S B U R G H")


def test_an_exported_hybrid_takes_phrases_weights_and_pronunciations(an4, city):
    model = Transcriber(an4.folder)
    plain = model.transcribe(city)
    spelled = model.transcribe(city, words=["p i"])
    assert spelled.text == "p i T T S B U R G H"
    assert spelled.words[1].start == pytest.approx(plain.words[1].start, abs=0.1)
    assert model.transcribe(city, words=["β /B IY/ :100"]).text == "P I T T S β U R G H"
    assert model.transcribe(city, words=["β /B IY/ :1e-20"]).text == plain.text


def test_a_stream_has_its_own_list(an4, city):
    model = Transcriber(an4.folder)
    streams = [model.stream(words=["p i"]), model.stream()]
    for chunk in np.array_split(soundfile.read(city)[0], 23):
        for stream in streams:
            stream.accept(chunk)
    assert [stream.finish().text.split()[0] for stream in streams] == ["p", "P"]


def test_a_word_that_cannot_be_said_is_named_and_ten_thousand_others_work(an4, city, tmp_path):
    others = ["".join(letters) + "OVSKY" for letters in product("BDKLMNPRST", "AEIOU", "BDKLMNPRST", "AEIOU", "LMNR")]
    (tmp_path / "words").write_text("\n".join(["ПРИВЕТ", "p i :1000", *others]))
    outcome = asrpipe("transcribe", an4.folder, city, "--words", tmp_path / "words")
    assert "1 listed word(s): ПРИВЕТ" in outcome.err
    assert outcome.out == f"{city.stem} p i T T S B U R G H\n"
