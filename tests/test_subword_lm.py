"""LMs over pieces of words, more text for an LM, and the graphs that can write a word that no text had."""

import lzma
import random
from collections import Counter

import numpy as np
import pytest
import soundfile
from builders import asrpipe, own_experiment, speak, tasks_run

from asrpipe import Transcriber
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.pieces import cut_into_pieces, join_pieces
from asrpipe.pipeline.stages import lm

NEW_WORD = "cab"


@pytest.mark.parametrize(("repeats", "is_merged"), [(1, False), (100, True)])
def test_pieces_join_to_their_words(repeats, is_merged):
    chance = random.Random(0)
    words = ["".join(chance.choices("abcde▁好", k=chance.randint(1, 9))) for _ in range(400)] + ["[noise]"]
    pieces = cut_into_pieces(Counter(words * repeats), "words")
    assert join_pieces([piece for word in words for piece in pieces[word]]) == words
    assert pieces["[noise]"] == ["[noise]"]
    assert any(len(pieces[word]) < len(word) for word in words[:-1]) is is_merged


@pytest.fixture
def spoken(tmp_path):
    soundfile.write(tmp_path / "new.wav", speak(["bad", NEW_WORD, "ab"], np.random.default_rng(0)), 16000)
    return tmp_path / "new.wav"


def test_a_graph_writes_a_word_that_it_never_saw(finished, tmp_path, spoken):
    assert NEW_WORD not in Transcriber(finished.folder, decoder="graph", vad=False).transcribe(spoken).text
    copy = finished.copy_to(tmp_path / "exp")
    outcome = copy.run("train.epochs=8", "lang.lm_units=subword", "decoders.graph={nbest: 2, lm_weights: [0.3]}")
    assert "checkpoints" not in tasks_run(outcome)
    words = Transcriber(copy.folder, decoder="graph", vad=False).transcribe(spoken).words
    assert [word.word for word in words] == ["bad", NEW_WORD, "ab"]
    assert words[1].start == pytest.approx(0.45, abs=0.1) and words[1].end == pytest.approx(0.72, abs=0.15)
    for name in ("hyp.txt", "hyp.ctm", "nbest.txt"):
        assert (copy.folder / "decode_graph_test" / name).read_text().isascii()


def test_a_hybrid_decodes_with_pieces(tmp_path):
    hybrid = own_experiment(tmp_path, "hybrid")
    hybrid.run("lang.lm_units=subword", "lang.lm_order=3", "train.epochs=12")
    assert hybrid.results()["test", "graph"]["cer"] < 20
    assert (hybrid.folder / "decode_graph_test/hyp.txt").read_text().isascii()


def test_more_text_is_normalised_and_followed(experiment, tmp_path):
    (tmp_path / "book.txt.xz").write_bytes(lzma.compress("\ufeffBad CAB!\r\n\r\n...\r\n".encode()))
    (tmp_path / "notes.txt").write_text("dad\n")
    texts = f"lang.lm_text=[{tmp_path}/book.txt.xz, {tmp_path}/notes.txt]"
    settings = ("--stop-stage=2", texts, "text={case: lower, punctuation: remove}")
    for last_word in ("dad", "add"):
        (tmp_path / "notes.txt").write_text(last_word)
        experiment.run(*settings)
        words = read_arpa(experiment.folder / "lang/lm_3gram/lm.arpa").words
        assert set(words) - {"<s>", "</s>", "<unk>"} == {"ab", "cd", "bad", "ca", "cab", last_word}
    (tmp_path / "notes.txt").unlink()
    assert "lang.lm_text" in experiment.run(*settings, status=2).err


def test_a_text_that_is_too_large_is_thinned(experiment, tmp_path, monkeypatch):
    monkeypatch.setattr(lm, "MAX_COUNTED", 2 * 3 * 3)  # sentences, tokens with <s> and </s>, and the order
    (tmp_path / "more.txt").write_text("aa\nbb\ncc\ndd\n")
    assert "1 of every 2" in experiment.run("--stop-stage=2", f"lang.lm_text={tmp_path}/more.txt").err
    arpa = (experiment.folder / "lang/lm_3gram/lm.arpa").read_text()
    assert [word for word in ("aa", "bb", "cc", "dd", "bad") if f"<s> {word}" in arpa] == ["aa", "cc", "bad"]


def test_evaluate_takes_more_text(finished, tones, tmp_path):
    (tmp_path / "more.txt").write_text(f"{NEW_WORD}\n")
    asrpipe("evaluate", finished.folder, "--out", tmp_path / "out", f"lang.lm_text={tmp_path}/more.txt")
    assert any(NEW_WORD in path.read_text() for path in (tmp_path / "out").glob("graph_*/words.txt"))


def test_a_lexicon_keeps_the_lm_over_words(experiment, tmp_path):
    (tmp_path / "lexicon").write_text("ab A B\ncd C D\nbad B A D\nca C A\n")
    outcome = experiment.run("--stop-stage=2", "lang.lm_units=subword", f"lang.lexicon={tmp_path}/lexicon")
    assert "lang.lm_units is not used" in outcome.err and (experiment.folder / "lang/lm_3gram").exists()


def test_weights_are_chosen_by_the_characters_of_dev(finished, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    copy.run("train.epochs=8", "decoders.graph={tune_on: cer, lm_weights: [0.2, 0.5], word_penalties: [1]}")
    folder, row = copy.folder / "decode_graph_dev", copy.results()["dev", "graph"]
    lines = {path.name: path.read_text() for path in folder.glob("[cw]er_*")}
    chosen = f"{row['lm_weight']}_1.0"
    assert lines.keys() == {"cer_0.2_1.0", "cer_0.5_1.0", f"wer_{chosen}"}
    characters = sum(len("".join(words)) for words in read_text(copy.folder / "data/dev/text").values())
    assert lines[f"cer_{chosen}"].startswith(f"%CER {row['cer']:.2f} ") and f"/ {characters}," in lines["cer_0.5_1.0"]
    assert lines[f"wer_{chosen}"].startswith(f"%WER {row['wer']:.2f} [ {row['errors']} / {row['words']},")
