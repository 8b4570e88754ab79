"""Guessed pronunciations, and new graphs for a trained model."""

import numpy as np
import pytest
from builders import LEXICON, asrpipe, nothing_changes_in, own_experiment, speak, tasks_run, write_unigram_lm

from asrpipe import Transcriber
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.tables import read_symbols
from asrpipe.lang.letter_to_sound import GUESSES, LetterToSound
from asrpipe.lang.lexicon import read_lexicon
from asrpipe.scoring.wer import score


def test_a_held_out_tenth_of_a_real_lexicon(shared):
    lexicon = read_lexicon(shared / "kaldi-librispeech/lexicon.txt")
    held_out = [word for word in sorted(lexicon)[::10] if word.isalpha()]
    guesses = LetterToSound({word: lexicon[word] for word in lexicon.keys() - held_out}).guess(held_out)
    said, guessed = ({word: list(next(iter(each[word]))) for word in held_out} for each in (lexicon, guesses))
    assert score(said, guessed, "the lexicon").percent < 10


def test_extend_keeps_the_lexicons_lines_and_names_what_it_cannot_guess(tmp_path):
    (tmp_path / "lexicon").write_text(LEXICON)
    (tmp_path / "text").write_text("u1 ab dab\r\nu2 ца dab cab\r\n", "utf-8-sig")
    outcome = asrpipe("lexicon", "extend", *(tmp_path / name for name in ("lexicon", "text", "out")), "--keyed")
    lines = (tmp_path / "out").read_text()
    assert lines.startswith(LEXICON) and "ца" in outcome.err
    assert sorted(map(str.split, lines.splitlines()[4:])) == [["cab", "C", "A", "B"], ["dab", "D", "A", "B"]]


@pytest.fixture(scope="module", params=["ctc", "hybrid"])
def over_phones(request, tmp_path_factory):
    """An experiment whose lexicon lacks `ca`, a word of the transcripts, and `dab`, a word of the LM."""
    folder = tmp_path_factory.mktemp("phones")
    experiment = own_experiment(folder, request.param)
    (folder / "lexicon").write_text(LEXICON.replace("ca C A\n", ""))
    lm = write_unigram_lm(folder / "lm.arpa", ["ab", "cd", "bad", "ca", "dab"])
    with experiment.config.open("a") as config:
        config.write(f"lang: {{lexicon: {folder}/lexicon, lm: {lm}}}\n")
    experiment.run("train.epochs=20")
    return experiment


def heard(experiment, said, **options):
    model = Transcriber(experiment.folder, vad=False, **options)
    return model.transcribe(speak(said.split(), np.random.default_rng(0)), 16000).text


def test_a_run_guesses_and_lists_the_missing_words(over_phones):
    listed = {path.parent.name: set(read_lexicon(path)) for path in over_phones.folder.glob(f"*/*/{GUESSES}")}
    assert listed["units"] == {"ca"}
    assert set(read_lexicon(over_phones.folder / "graph_graph" / GUESSES)) == {"dab"}
    assert heard(over_phones, "ca cd") == "ca cd"
    assert not tasks_run(over_phones.run("train.epochs=20"))


def test_an_experiment_that_began_without_guesses_keeps_its_labels_and_graph(own, tmp_path):
    (tmp_path / "lexicon").write_text(LEXICON.replace("ca C A\n", ""))
    settings = (f"lang.lexicon={tmp_path}/lexicon", "train.epochs=1")
    own.train(*settings, "lang.guess_pronunciations=false")  # which leaves the records of a release without guesses
    assert not tasks_run(own.train(*settings))
    assert "ca" not in read_symbols(own.folder / "graph_graph/words.txt").values()
    fresh = own.sibling("fresh")
    fresh.run("--stop-stage=2", *settings)
    assert "ca" in read_symbols(fresh.folder / "graph_graph/words.txt").values()


def test_a_graph_from_another_lm_and_lexicon(over_phones, tmp_path):
    lm = write_unigram_lm(tmp_path / "lm.arpa", ["ab", "cdd", "ZYXEL"])
    (tmp_path / "lexicon").write_text("ZYXEL B A D\n")
    out = tmp_path / "graph"
    with nothing_changes_in(over_phones.folder):
        asrpipe("graph", over_phones.folder, out, "--lm", lm, "--lexicon", tmp_path / "lexicon")
    assert heard(over_phones, "ab bad", graph=out) == "ab ZYXEL"
    assert "cdd" in read_symbols(out / "words.txt").values()
    asrpipe("graph", over_phones.folder, out, "--lm", lm, "--no-guess")
    assert not {"cdd", "ZYXEL"} & set(read_symbols(out / "words.txt").values()) and not (out / GUESSES).exists()


def test_a_graph_refuses_unknown_phones_and_the_models_own_folder(over_phones, tmp_path):
    (tmp_path / "lexicon").write_text("ab A X\n")
    with nothing_changes_in(over_phones.folder):
        told = asrpipe("graph", over_phones.folder, tmp_path / "out", "--lexicon", tmp_path / "lexicon", status=2).err
        assert "no phone X, as in ab" in told
        own = over_phones.folder / "graph_graph"
        assert "a part of a model" in asrpipe("graph", over_phones.folder, own, status=2).err


def test_pronunciations_get_the_probabilities_with_which_they_were_spoken(tmp_path):
    hybrid = own_experiment(tmp_path, "hybrid")
    (tmp_path / "variants.txt").write_text(LEXICON + "ca C D\nca 0.5 B B\n")
    text = tmp_path / "train/text"
    spoken_as_ca = text.read_text().split().count("ca")
    text.write_text(text.read_text().replace(" cd", " ca", 2))  # so these two say it in the second way
    settings = (f"lang.lexicon={tmp_path}/variants.txt", "train.epochs=1", "align.pronunciation_probs=true")
    hybrid.run(*settings)
    expected = [1, (2 + 1) / (spoken_as_ca + 1), 0.5 / (spoken_as_ca + 1)]

    asrpipe("export", hybrid.folder, tmp_path / "model")
    for model in (hybrid.folder, tmp_path / "model"):
        hmms = load_system(model, "cpu").card.hmms
        assert list(hmms.pronunciations("ca").values()) == pytest.approx(expected)
        assert list(hmms.pronunciation_counts) == ["ca"]
    assert tasks_run(hybrid.run(*settings)) == set()
    refusal = hybrid.run(*settings, "align.pronunciation_probs=false", status=2)
    assert "align.pronunciation_probs" in refusal.err and tasks_run(refusal) == set()
