"""A whole published Whisper model as a MODEL, against the transformers library."""

import json
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from builders import asrpipe, nothing_changes_in

from asrpipe import InputError, Transcriber
from asrpipe.config.text import TextConfig
from asrpipe.inference.published_whisper import stand_in_weights
from asrpipe.inference.whisper_search import FRAME_SAMPLES, WINDOW_FRAMES, _windows
from asrpipe.kaldi.datadir import DataDir
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.transcript_style import TranscriptStyle

transformers = pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def clips(shared, tmp_path_factory):
    """A manifest of two short utterances of LibriSpeech, and their samples by id."""
    folder = tmp_path_factory.mktemp("clips")
    paths = sorted((shared / "LibriSpeech/dev-mini").rglob("*.opus"), key=lambda path: path.stat().st_size)[20:22]
    rows = []
    for path in paths:
        soundfile.write(folder / f"{path.stem}.wav", soundfile.read(path)[0], 16000)
        rows.append(f"{path.stem}\t{path.stem}.wav\t{read_table(next(path.parent.glob('*.txt')))[path.stem]}\n")
    (folder / "clips.tsv").write_text("id\tpath\ttext\n" + "".join(rows))
    return folder / "clips.tsv", {path.stem: soundfile.read(folder / f"{path.stem}.wav")[0] for path in paths}


def test_its_hypotheses_are_those_of_transformers_and_are_scored_without_case_or_punctuation(
    whisper_tiny, clips, tmp_path
):
    manifest, samples = clips
    asrpipe("evaluate", f"hf:{whisper_tiny}", "--data", manifest, "--out", tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(whisper_tiny)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(whisper_tiny)
    inputs = processor(list(samples.values()), sampling_rate=16000, return_tensors="pt")
    expected = [text.strip() for text in processor.batch_decode(model.generate(**inputs), skip_special_tokens=True)]
    assert sorted(read_table(tmp_path / "decode_whisper_clips/hyp.txt").values()) == sorted(expected)
    assert json.loads((tmp_path / "results.json").read_text())[0]["wer"] < 30


def test_it_transcribes_with_times_but_takes_no_word_list(whisper_tiny, clips):
    first, _ = clips[1].values()
    transcriber = Transcriber(f"hf:{whisper_tiny}@en")
    words = transcriber.transcribe(np.concatenate([np.zeros(48000), first]), 16000).words
    assert len(words) > 3 and 2.5 < words[0].start < words[-1].end <= 3.02 + len(first) / 16000
    assert all(before.start < before.end <= after.start for before, after in pairwise(words))
    assert transcriber.transcribe(np.zeros(16000), 16000).text == ""
    with pytest.raises(InputError, match="a word list or a grammar needs a CTC or hybrid model"):
        transcriber.transcribe(first, 16000, words=["asrpipe"])


def test_as_a_teacher_it_writes_in_the_style_of_the_users_transcripts(whisper_tiny, clips, experiment):
    teaching = (f"data.teacher=hf:{whisper_tiny}@en", f"data.untranscribed={clips[0]}", "data.min_confidence=0.1")
    experiment.run("--stop-stage=0", *teaching)
    text = read_table(experiment.folder / "data/train_round1/text")
    taught = " ".join(words for key, words in text.items() if key.startswith("auto"))
    assert len(taught.split()) > 6 and taught.islower() and not set(taught) & set(".,?!")


def test_a_teachers_words_take_the_users_style_or_are_left_out():
    def data(*lines):
        text = {f"u{number}": line for number, line in enumerate(lines)}
        return DataDir([], dict.fromkeys(text, "speaker"), text)

    taught = data("Uh-huh, said the boys' U.S. aunt.", "It cost $5.", "♪", "…", "¿Qué?")
    plain = TranscriptStyle(data("UH-HUH U.S. " + "IT'S SO " * 30), TextConfig()).apply(taught)
    assert plain.text == {"u0": "UH-HUH SAID THE BOYS' U.S. AUNT", "u4": "QUÉ"}
    written = TranscriptStyle(data("Uh-huh, it's $5."), TextConfig()).apply(taught)
    assert written.text == {key: taught.text[key] for key in ("u0", "u1")}


def test_a_folder_that_has_been_trained_further_is_another_model(tmp_path):
    (tmp_path / "model.safetensors").write_bytes(b"one")
    before = stand_in_weights(str(tmp_path))["version"]
    assert stand_in_weights(str(tmp_path))["version"].equal(before)
    (tmp_path / "model.safetensors").write_bytes(b"other")
    assert not stand_in_weights(str(tmp_path))["version"].equal(before)


def test_what_needs_scores_for_frames_is_refused(whisper_tiny, clips, tmp_path):
    model, manifest = f"hf:{whisper_tiny}", clips[0]
    evaluate = ("evaluate", model, "--data", manifest, "--out", tmp_path / "out")
    refusals = {
        ("export", model, tmp_path / "out"): "exporting needs a CTC or hybrid model",
        ("align", model, manifest, tmp_path / "out"): "aligning a transcript needs a CTC or hybrid model",
        (*evaluate, "lang.lm_order=2"): "lang.lm_order needs a CTC or hybrid model",
        (*evaluate, "decoders.greedy={type: greedy}"): "can have no other decoder",
        (*evaluate, "decoders={greedy: {type: greedy}, whisper: null}"): "has the decoder of type whisper",
        ("transcribe", f"{model}@deu", manifest): "does not know the language 'deu'. It knows af, am,",
    }
    with nothing_changes_in(tmp_path):
        for command, message in refusals.items():
            assert message in asrpipe(*command, status=2).err


def test_a_model_of_our_own_cannot_have_its_decoder(experiment):
    only_whisper = "decoders={graph: null, greedy: null, whisper: {type: whisper, name: openai/whisper-tiny}}"
    assert "only for a Whisper model" in experiment.run(only_whisper, status=2).err


@pytest.mark.parametrize("length", [0, 1, WINDOW_FRAMES, WINDOW_FRAMES + 1, 4000])
def test_long_audio_is_cut_at_its_pauses_into_windows_that_cover_it(length):
    frames = np.random.default_rng(0).normal(size=(length, FRAME_SAMPLES))
    pauses = [slice(1200, 1212), slice(2600, 2612)]
    for pause in pauses:
        frames[pause] = 0
    windows = list(_windows(frames))
    assert [frame for window in windows for frame in range(length)[window]] == list(range(length))
    assert [window.stop for window in windows[:-1]] == [1206, 2606][: (length - 1) // WINDOW_FRAMES * (length > 0)]
