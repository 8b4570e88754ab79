import json
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile
from builders import WORDS, asrpipe, speak

from asrpipe import Transcriber
from asrpipe.scoring.wer import count_errors

SAID = ["bad", "ca", "ab"]


@pytest.fixture(scope="module")
def checkpoint(finished):
    return finished.folder / "checkpoints/final.pt"


def record(path, words, rate=16000):
    soundfile.write(path, speak(words, np.random.default_rng(0), rate), rate)
    return path


def test_text_json_and_ctm_at_any_rate(checkpoint, tmp_path):
    files = [record(tmp_path / "my talk.flac", SAID, 44100), record(tmp_path / "x |.wav", SAID, 22050)]
    assert asrpipe("transcribe", "--no-vad", checkpoint, *files).out == "my_talk bad ca ab\nx_| bad ca ab\n"
    found = json.loads(asrpipe("transcribe", "--no-vad", checkpoint, files[0], "--format=json").out)
    assert found["text"] == "bad ca ab" and found["seconds"] == pytest.approx(0.99, abs=0.01)
    np.testing.assert_allclose([word["start"] for word in found["words"]], [0.09, 0.45, 0.72], atol=0.12)
    ctm = [
        line.split()
        for line in asrpipe("transcribe", "--no-vad", checkpoint, files[0], "--format=ctm").out.splitlines()
    ]
    assert [(float(row[2]), row[4]) for row in ctm] == [(word["start"], word["word"]) for word in found["words"]]


def test_one_short_word_is_not_normalised_away(checkpoint, tmp_path):
    model = Transcriber(checkpoint, vad=False)
    assert [model.transcribe(record(tmp_path / "x.wav", [word])).text for word in WORDS] == WORDS


def test_a_quiet_file_gives_the_same_words(checkpoint, tmp_path):
    soundfile.write(tmp_path / "x.wav", speak(SAID, np.random.default_rng(0)) / 30, 16000, "FLOAT")
    assert Transcriber(checkpoint, vad=False).transcribe(tmp_path / "x.wav").text.split() == SAID


def test_a_long_recording_takes_no_more_memory_than_a_shorter_one(checkpoint, tmp_path):
    model, peaks = Transcriber(checkpoint, decoder="greedy", vad=False), []
    for count in (500, 2000):
        words = np.random.default_rng(0).choice(WORDS, count).tolist()
        record(tmp_path / "long.wav", words)
        tracemalloc.start()
        transcript = model.transcribe(tmp_path / "long.wav")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert count_errors(words, transcript.text.split()).percent < 15
    assert transcript.words[-1].end == pytest.approx(transcript.seconds, abs=0.3) and peaks[1] < 1.3 * peaks[0]


def test_a_bad_file_does_not_cost_the_others_their_words(checkpoint, tmp_path):
    (tmp_path / "bad.wav").write_text("no sound")
    soundfile.write(tmp_path / "empty.wav", np.zeros(0), 8000)
    soundfile.write(tmp_path / "two.wav", np.zeros((800, 2)), 8000)
    files = [tmp_path / name for name in ("bad.wav", "empty.wav", "two.wav", "gone.wav")]
    outcome = asrpipe("transcribe", "--no-vad", checkpoint, *files, record(tmp_path / "good.wav", SAID), status=2)
    assert outcome.out == "empty\ngood bad ca ab\n" and "3 of 5" in outcome.err and "--channel 0" in outcome.err


def test_a_checkpoint_alone(checkpoint, finished, tmp_path):
    alone, audio = shutil.copy(checkpoint, tmp_path), record(tmp_path / "x.wav", SAID)
    assert "without an LM" in asrpipe("transcribe", "--no-vad", alone, audio).err
    assert (
        asrpipe("transcribe", "--no-vad", alone, audio, "--graph", finished.folder / "graph_graph").out
        == "x bad ca ab\n"
    )
