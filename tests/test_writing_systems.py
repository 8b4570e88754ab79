"""Scripts without spaces, letter case by language, and the punctuation that is part of a word."""

# ruff: noqa: RUF001

import itertools
import json
import random

import numpy as np
import pytest
import soundfile
from builders import TINY, Experiment, asrpipe, speak

from asrpipe import Transcriber
from asrpipe.config.text import TextConfig
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.normalise import Normaliser
from asrpipe.lang.scripts import join_tokens, looks_unspaced
from asrpipe.lang.units import Units

CHARACTERS = {"我": "a", "你": "b", "好": "c", "们": "d"}  # each is spoken as one tone
UNSEEN = "好们我你好"


def normalised(text, **settings):
    return " ".join(Normaliser(TextConfig(**settings))(text.split(" ")))


@pytest.mark.parametrize(
    ("text", "split", "tokens", "written"),
    [
        ("我用 iPhone15打电话", "mixed", "我 用 iPhone15 打 电 话", "我用iPhone15打电话"),
        ("去New York吧", "mixed", "去 New York 吧", "去New York吧"),
        ("你好\u3000[noise]吗", "mixed", "你 好 [noise] 吗", "你好[noise]吗"),
        ("ไม่\u200bดี", "mixed", "ไ ม ่ ด ี", "ไม่ดี"),
        ("コーヒーです", "mixed", "コ ー ヒ ー で す", "コーヒーです"),
        ("안녕 하세요 two", "mixed", "안녕 하세요 two", "안녕 하세요 two"),
        ("ab 好", "characters", "a b 好", "ab好"),
        ("你好 ab", "words", "你好 ab", "你好 ab"),
    ],
)
def test_splitting_and_joining(text, split, tokens, written):
    assert normalised(text, split=split) == tokens
    assert join_tokens(tokens.split(), split) == written


@pytest.mark.parametrize(
    ("transcripts", "expected"),
    [
        (["今天天气很好", "我们去公园吧", "好的"], True),
        (["今天 天气 很 好", "我们 去 公园 吧"], False),
        (["วันนี้อากาศดีมากเลยครับ"], True),
        (["internationalisation", "Donaudampfschifffahrt", "ചങ്ങലയ്ക്കു ഭ്രാന്തു പിടിച്ചാലോ"], False),
    ],
)
def test_unspaced_text_is_noticed(transcripts, expected):
    assert looks_unspaced(transcripts) is expected


@pytest.mark.parametrize(
    ("language", "upper", "lower"),
    [
        ("tr", "İZMİR IRMAK", "izmir ırmak"),
        ("az-Latn", "QIZ İŞ", "qız iş"),
        ("lt", "Ì", "i\u0307\u0300"),
        ("de", "IRMA", "irma"),
    ],
)
def test_letter_case_by_language(language, upper, lower):
    assert normalised(upper, case="lower", language=language) == lower
    assert normalised(lower, case="upper", language=language, unicode="NFC") == upper


def test_greek_capitals_have_no_accents_and_irish_prefixes_keep_apart():
    assert normalised("οδός", case="upper", language="el") == "ΟΔΟΣ"
    assert normalised("nAthair nathair", case="lower", language="ga") == "n-athair nathair"


def test_scoring_turkish(tmp_path):
    (tmp_path / "ref").write_text("u İzmir Irmak\n")
    (tmp_path / "hyp").write_text("u izmir ırmak\n")
    command = ("score", tmp_path / "ref", tmp_path / "hyp", "case=lower")
    assert "%WER 0.00" in asrpipe(*command, "language=tr").out
    without = asrpipe(*command)
    assert "%WER 100.00" in without.out and "language=tr" in without.err


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ինչո՞ւ։", "ինչու"),
        ("col·legi, il·lusió.", "col·legi il·lusió"),
        ('צה״ל צה"ל ג׳ירפה', "צה״ל צה״ל ג׳ירפה"),
        ("ng'ombe ang' dogs'", "ng'ombe ang' dogs"),
        ("he said 'keep going'", "he said keep going"),
        ("马克·吐温", "马克 吐温"),
        ("ഭ്രാന്തു പിടിച്ചാലോ?", "ഭ്രാന്തു പിടിച്ചാലോ"),
        ("می\u200cروم؟", "می\u200cروم"),
    ],
)
def test_marks_that_are_part_of_a_word_stay(text, expected):
    assert normalised(text, punctuation="remove") == expected


def test_the_user_names_more_marks_to_keep():
    assert normalised("'ala-t: ta:, ok?", punctuation="remove", keep_characters="':-") == "'ala-t: ta: ok"


@pytest.mark.parametrize("split", ["words", "characters", "mixed"])
def test_normalising_twice_is_once(split):
    chance = random.Random(0)
    parts = [*"aBİ好น.,·-?", "ng", "[noise]", " ", " ", "\u3000", "e\u0301"]
    for language, case in itertools.product([None, "tr"], ["lower", "upper"]):
        settings = {"split": split, "language": language, "case": case, "punctuation": "remove", "unicode": "NFC"}
        for _ in range(100):
            once = normalised("".join(chance.choices(parts, k=8)), **settings)
            assert normalised(once, **settings) == once


def test_a_lone_character_needs_no_space_unit():
    units = Units.characters(["好", "ok"], "mixed")
    labels = units.spell(["好", "ok", "好"])
    assert labels == ["好", "o", "k", "<space>", "好"]
    assert Units.from_dict(units.as_dict()).to_words(map(units.numbers.get, labels)) == ["好", "ok", "好"]


@pytest.fixture(scope="module")
def unspaced(tmp_path_factory):
    """A config for manifests of unspaced text. The test set has one sentence, longer than any other."""
    root = tmp_path_factory.mktemp("unspaced")
    chance = np.random.default_rng(0)
    sentences = ["".join(chance.choice(list(CHARACTERS), chance.integers(2, 5))) for _ in range(54)]
    for name, texts in {"train": sentences[:48], "dev": sentences[48:], "test": [UNSEEN]}.items():
        rows = ["path\tspeaker\tsentence"]
        for number, text in enumerate(texts):
            soundfile.write(root / f"{name}{number}.wav", speak(map(CHARACTERS.get, text), chance), 16000)
            rows.append(f"{name}{number}.wav\ts{number % 2}\t{text}")
        (root / f"{name}.tsv").write_text("\n".join(rows))
    config = TINY.format(root=root)
    for name in ("train", "dev", "test"):
        config = config.replace(f"{root}/{name}", f"{root}/{name}.tsv")
    (root / "tiny.yaml").write_text(config)
    return root


def test_stage_0_suggests_the_key(unspaced, tmp_path):
    experiment = Experiment(unspaced / "tiny.yaml", tmp_path / "exp")
    assert "text.split=mixed" in experiment.run("--stop-stage=0").err
    assert "text.split=" not in experiment.run("--stop-stage=0", "text.split=mixed").err


def test_unspaced_text_goes_through_every_stage(unspaced, tmp_path):
    experiment = Experiment(unspaced / "tiny.yaml", tmp_path / "exp")
    experiment.run("text.split=mixed", "train.epochs=8", "decoders.prefix={type: prefix}")
    for decoder in ("graph", "prefix", "greedy"):
        row = experiment.results()["test", decoder]
        assert (row["words"], row["wer"], row["cer"]) == (len(UNSEEN), 0, 0)
    assert "each character of a script without spaces" in experiment.report()["notes"][-1]
    assert list(read_text(experiment.folder / "decode_graph_test/hyp.txt").values()) == [list(UNSEEN)]
    transcript = Transcriber(experiment.folder, vad=False).transcribe(unspaced / "test0.wav")
    assert transcript.text == UNSEEN and [word.word for word in transcript.words] == list(UNSEEN)
    printed = asrpipe("transcribe", "--no-vad", experiment.folder, unspaced / "test0.wav", "--format=json").out
    assert json.loads(printed)["text"] == UNSEEN and UNSEEN in printed
