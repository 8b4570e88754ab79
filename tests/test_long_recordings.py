"""`asrpipe align` and `asrpipe segment` on real speech, with the released LibriSpeech model and no graph."""

import os
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from builders import asrpipe, nothing_changes_in
from test_report import browser, opened, rows  # noqa: F401

from asrpipe.kaldi.tables import read_table, read_text, write_table

RATE = 16000
MUSIC_SECONDS = 20
DROPPED = 3
PREFACE = "CHAPTER 1 This preface was never read aloud, by anybody."


def chapter(shared, speaker):
    [transcripts] = (shared / "LibriSpeech/dev-mini" / speaker).glob("*/*.trans.txt")
    text = read_text(transcripts)
    audio = [soundfile.read(next(transcripts.parent.glob(f"{key}.*")), dtype="float32")[0] for key in text]
    return audio, list(text.values())


def music():
    pitches = np.repeat(np.random.default_rng(0).choice([220, 262, 330, 392, 440], 2 * MUSIC_SECONDS), RATE // 2)
    return sum(0.05 * np.sin(2 * np.pi * harmonic * np.cumsum(pitches) / RATE) / harmonic for harmonic in (1, 2, 3))


@pytest.fixture(scope="module")
def book(shared, tmp_path_factory):
    """A chapter after some music, with a loose transcript; and four recordings of which nothing can be kept."""
    folder = tmp_path_factory.mktemp("book")
    audio, sentences = chapter(shared, "1089")
    other_audio, other_sentences = chapter(shared, "121")
    written = [" ".join(words).capitalize() + "." for words in sentences]
    text = " ".join([PREFACE, *written[:DROPPED], *written[DROPPED + 1 :]])
    text = text.replace(" ten ", " 10 ").replace("carrots", "<i>parsnips</i>").replace("yellow", "“yellow”")
    recordings = {
        "book": (np.concatenate([music(), *audio]), text),
        "swapped": (other_audio[0], " ".join(other_sentences[2])),
        "empty": (other_audio[1], ""),
        "silent": (np.zeros(3 * RATE), "hello there"),
        "untranscribed": (other_audio[1], None),
    }
    for key, (samples, _) in recordings.items():
        soundfile.write(folder / f"{key}.wav", samples, RATE)
    write_table(folder / "wav.scp", {key: f"{key}.wav" for key in recordings})
    write_table(folder / "utt2spk", {key: "reader" if key == "book" else "other" for key in recordings})
    write_table(folder / "text", {key: text for key, (_, text) in recordings.items() if text is not None})
    bounds = MUSIC_SECONDS + np.cumsum([0, *map(len, audio)]) / RATE
    return SimpleNamespace(folder=folder, sentences=sentences, bounds=bounds, model=shared / "models/librispeech.pt")


@pytest.fixture(scope="module")
def cut(book, tmp_path_factory):
    out = tmp_path_factory.mktemp("cut") / "out"
    with nothing_changes_in(book.folder):
        return SimpleNamespace(folder=out, outcome=asrpipe("segment", book.model, book.folder, out))


def test_only_what_was_said_is_kept_and_most_of_it(book, cut):
    text, kept = read_text(cut.folder / "text"), [[] for _ in book.sentences]
    for key, (recording, start, end) in read_text(cut.folder / "segments").items():
        first, last = np.searchsorted(book.bounds, [float(start) + 0.2, float(end) - 0.2]) - 1
        said = " ".join(word for sentence in book.sentences[first : last + 1] for word in sentence)
        assert recording == "book" and first >= 0 and " ".join(text[key]) in said and float(end) - float(start) <= 20
        kept[first] += text[key]
    words = [word for sentence in kept for word in sentence]
    assert not kept[DROPPED] and not {"TEN", "CARROTS", "PARSNIPS"} & set(words)
    assert len(words) > 0.7 * sum(map(len, book.sentences))
    assert "“yellow”" in (cut.folder / "text_as_written").read_text() and "YELLOW" in words


def test_the_others_are_named_with_their_reasons(cut):
    reasons = read_table(cut.folder / "failed.txt")
    expected = {"swapped": "does not match", "empty": "is empty", "silent": "no speech", "untranscribed": "--graph"}
    assert reasons.keys() == expected.keys()
    assert all(expected[key] in reason and key in cut.outcome.err for key, reason in reasons.items())
    assert "speech that is not in the text" in cut.outcome.out and "such as a number" in cut.outcome.out


def test_it_is_a_data_directory_for_us_and_for_kaldi(cut, kaldi):
    folder = cut.folder
    assert "No problems" in asrpipe("validate", folder).out
    extract = f"extract-segments scp:{folder}/wav.scp {folder}/segments ark:-"
    lengths = kaldi(f"{extract} | compute-mfcc-feats ark:- ark:- | feat-to-len ark:- ark,t:-")
    assert [line.split()[0] for line in lengths.splitlines()] == list(read_table(folder / "text"))
    subprocess.run(["sort", "-c", "-k2", folder / "utt2spk"], env=os.environ | {"LC_ALL": "C"}, check=True)
    assert all(key.startswith("reader-book-") for key in read_table(folder / "utt2spk"))


def test_the_doubtful_places_can_be_heard_beside_their_text(cut, browser):  # noqa: F811
    page = opened(browser, cut.folder / "review.html")
    assert any("<i>parsnips</i>" in text for _, _, _, text, _ in rows(page, "table"))
    assert {"10", "…"} <= set(page.locator("mark").all_text_contents())
    play = "async player => { await player.play(); return player.duration; }"
    assert page.locator("audio").first.evaluate(play) > 0.2 and not page.complaints


def test_align_keeps_each_word_in_its_sentence_and_in_the_users_spelling(book, tmp_path):
    for name in ("wav.scp", "text"):
        lines = {key: value for key, value in read_table(book.folder / name).items() if key in ("book", "swapped")}
        write_table(tmp_path / name, {key: book.folder / f"{key}.wav" for key in lines} if name == "wav.scp" else lines)
    outcome = asrpipe("align", book.model, tmp_path, tmp_path / "out")
    assert "Done 1 utterances, failed for 1" in outcome.out and "misfits.txt" in outcome.out

    ctm = [line.split() for line in (tmp_path / "out/words.ctm").read_text().splitlines()]
    assert [row[4] for row in ctm] == read_text(tmp_path / "text")["book"][len(PREFACE.split()) :]
    middles = [float(row[2]) + float(row[3]) / 2 for row in ctm]
    expected = [number for number, words in enumerate(book.sentences) if number != DROPPED for _ in words]
    assert (np.searchsorted(book.bounds, middles) - 1).tolist() == expected
    confidences = {row[4]: float(row[5]) for row in ctm}
    assert confidences["10"] == 0 and np.median(list(confidences.values())) > 0.9

    misfits = [line.split(maxsplit=4) for line in (tmp_path / "out/misfits.txt").read_text().splitlines()]
    assert misfits[0][4] == PREFACE
    [(start, end)] = [map(float, row[1:3]) for row in misfits if row[3] == "not_written"]
    assert (start, end) == pytest.approx(book.bounds[DROPPED : DROPPED + 2], abs=0.7)
    assert "He hoped there would be stew" in (tmp_path / "out/subtitles/book.srt").read_text()
    assert "&lt;i&gt;parsnips" in (tmp_path / "out/subtitles/book.vtt").read_text()


def test_a_recording_without_a_transcript_is_transcribed_and_marked(an4, tmp_path):
    pause = np.zeros(RATE)
    audio = [part for path in an4.utterances for part in (soundfile.read(path)[0], pause)]
    (tmp_path / "raw").mkdir()
    soundfile.write(tmp_path / "raw/talk.flac", np.concatenate(audio), RATE)
    asrpipe("segment", an4.folder, tmp_path / "raw", tmp_path / "out")
    text = read_table(tmp_path / "out/text")
    (tmp_path / "said").write_text(f"all {' '.join(an4.utterances.values())}\n")
    (tmp_path / "heard").write_text(f"all {' '.join(text.values())}\n")
    assert float(asrpipe("score", tmp_path / "said", tmp_path / "heard").out.split()[1]) < 10
    assert len(text) > 3 and (tmp_path / "out/machine_transcribed").read_text().split() == list(text)
    confidences = read_table(tmp_path / "out/confidences")
    assert confidences.keys() == text.keys() and all(0.5 < float(value) <= 1 for value in confidences.values())


def test_keeping_nothing_is_an_error_and_the_users_folder_is_no_output(book, tmp_path):
    write_table(tmp_path / "wav.scp", {"a": book.folder / "swapped.wav"})
    write_table(tmp_path / "text", {"a": " ".join(book.sentences[0])})
    with nothing_changes_in(book.folder):
        assert "Name a new folder" in asrpipe("segment", book.model, tmp_path, book.folder, status=2).err
    error = asrpipe("segment", book.model, tmp_path, tmp_path / "out", status=2).err
    assert "nothing could be kept" in error and "does not match" in error
    assert not (tmp_path / "out/wav.scp").exists()


def test_among_few_different_words_a_long_stretch_without_text_stays_where_it_is(an4, tmp_path):
    audio, texts = [soundfile.read(path)[0] for path in an4.utterances] * 2, list(an4.utterances.values()) * 2
    soundfile.write(tmp_path / "a.wav", np.concatenate(audio), RATE)
    write_table(tmp_path / "wav.scp", {"a": "a.wav"})
    write_table(tmp_path / "text", {"a": " ".join(texts[:5] + texts[13:])})
    asrpipe("align", an4.folder, tmp_path, tmp_path / "out")
    misfits = [line.split() for line in (tmp_path / "out/misfits.txt").read_text().splitlines()]
    [times] = [[float(time) for time in row[1:3]] for row in misfits if row[3] != "doubtful"]
    assert times == pytest.approx(np.cumsum([len(samples) for samples in audio])[[4, 12]] / RATE, abs=0.8)


def test_the_detector_keeps_long_pauses_from_spoiling_a_short_recording(an4, tmp_path):
    paths, pause = list(an4.utterances)[:3], np.zeros(6 * RATE)
    audio = np.concatenate([part for path in paths for part in (soundfile.read(path)[0], pause)])
    soundfile.write(tmp_path / "a.wav", audio, RATE)
    (tmp_path / "a.txt").write_text(" ".join(an4.utterances[path] for path in paths))
    asrpipe("align", an4.folder, tmp_path, tmp_path / "detected", "--vad")
    asrpipe("align", an4.folder, tmp_path, tmp_path / "plain")
    assert (tmp_path / "plain/misfits.txt").exists() and not (tmp_path / "detected/misfits.txt").exists()


def test_a_transcript_does_not_fit_silence_or_noise(book, tmp_path):
    for key, level in {"silence": 0, "noise": 0.05}.items():
        soundfile.write(tmp_path / f"{key}.wav", np.random.default_rng(0).normal(0, level, 10 * RATE), RATE)
        (tmp_path / f"{key}.txt").write_text(" ".join(book.sentences[0]))
    assert "no utterance could be aligned" in asrpipe("align", book.model, tmp_path, tmp_path / "out", status=2).err


def test_the_chosen_channel_is_recorded_and_an_output_is_no_input_of_its_own(book, tmp_path):
    samples = soundfile.read(book.folder / "book.wav")[0][MUSIC_SECONDS * RATE : int(book.bounds[1] * RATE)]
    (tmp_path / "in").mkdir()
    soundfile.write(tmp_path / "in/a.wav", np.stack([0 * samples, samples], axis=1), RATE)
    (tmp_path / "in/a.txt").write_text(" ".join(book.sentences[0]))
    out = tmp_path / "out"
    asrpipe("segment", book.model, tmp_path / "in", out, "--channel=1")
    assert {fields[3] for fields in read_text(out / "segments").values()} == {"1"}
    with nothing_changes_in(out):
        assert "is the input too" in asrpipe("segment", book.model, out, out, status=2).err
    (out / "feats.scp").touch()
    assert "feats.scp" in asrpipe("segment", book.model, tmp_path / "in", out, status=2).err
