"""Real speech among silence and noise, as a file, an array and a stream. The model is the released one for AN4."""

import fcntl
import io
import json
import signal
import subprocess
import sys
import termios
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import soxr
from builders import asrpipe

from asrpipe import InputError, Transcriber
from asrpipe.corpora.demo import _draw_requests, _synthesise
from asrpipe.scoring.wer import count_errors

RATE = 16000
GAP = 3  # seconds


@pytest.fixture(scope="module")
def model(an4):
    return Transcriber(an4.folder)


@pytest.fixture(scope="module")
def talk(an4):
    """Four utterances with faint noise or digital silence around them, and the time and the words of each."""
    parts, spans = [], []
    without_pauses = [path for path, text in an4.utterances.items() if "P I T T" not in text]
    for number, path in enumerate(without_pauses[-4:]):
        speech = soundfile.read(path, dtype="float32")[0]
        parts.append(np.random.default_rng(0).normal(0, number % 2 * speech.std() / 18, GAP * RATE))
        start = sum(map(len, parts)) / RATE
        spans.append((start, start + len(speech) / RATE, an4.utterances[path]))
        parts.append(speech)
    return SimpleNamespace(samples=np.concatenate([*parts, np.zeros(GAP * RATE)]).astype(np.float32), spans=spans)


def assert_is_the_talk(transcript, talk):
    assert len(transcript.segments) == len(talk.spans)
    for segment, (start, end, _) in zip(transcript.segments, talk.spans, strict=True):
        assert start < segment.start < segment.end < end + 0.1 and 0.5 < segment.confidence <= 1
    said = " ".join(text for _, _, text in talk.spans).split()
    assert count_errors(said, transcript.text.split()).errors <= 2
    assert transcript.seconds == pytest.approx(len(talk.samples) / RATE, abs=0.001)


def streamed(model, samples, sizes, rate=RATE, **options):
    """The transcript, and for each segment the seconds of audio after which it came."""
    stream, start, arrivals = model.stream(rate, **options), 0, []
    while start < len(samples):
        size = next(sizes)
        arrivals += [(start + size) / rate for _ in stream.accept(samples[start : start + size])]
        start += size
    return stream.finish(), arrivals


def chunks_of(size):
    return iter(lambda: size, None)


def test_only_the_speech_is_recognised(an4, model, talk):
    transcript = model.transcribe(talk.samples, sample_rate=RATE)
    assert_is_the_talk(transcript, talk)
    assert Transcriber(an4.checkpoint, graph=an4.graph).transcribe(talk.samples, RATE).text == transcript.text
    assert Transcriber(an4.folder, vad=False).transcribe(talk.samples, RATE).text != transcript.text


def test_a_ctm_names_the_channel_that_was_read(an4, tmp_path):
    samples, rate = soundfile.read(next(iter(an4.utterances)))
    soundfile.write(tmp_path / "call.wav", np.stack([samples, samples], axis=1), rate)
    for channel, name in enumerate("12"):
        ctm = asrpipe("transcribe", an4.folder, tmp_path / "call.wav", f"--channel={channel}", "--format=ctm").out
        assert {line.split()[1] for line in ctm.splitlines()} == {name}


def test_files_and_arrays_of_any_form_agree(model, talk, tmp_path):
    soundfile.write(tmp_path / "talk.wav", talk.samples, RATE)
    integers = soundfile.read(tmp_path / "talk.wav", dtype="int16")[0]
    expected = model.transcribe(integers, RATE)
    assert model.transcribe(integers / 32768, RATE) == expected
    from_file = model.transcribe(tmp_path / "talk.wav")
    assert [(word.word, word.start) for word in from_file.words] == [(word.word, word.start) for word in expected.words]
    from_stereo = model.transcribe(np.stack([0 * integers, integers], axis=1), RATE, channel=1)
    assert (from_stereo.segments, from_stereo.channel) == (expected.segments, 1)
    assert_is_the_talk(model.transcribe(soxr.resample(talk.samples, RATE, 44100), 44100), talk)


def test_a_recording_without_speech_has_no_words(an4, shared, tmp_path):
    soundfile.write(tmp_path / "zeros.wav", np.zeros(RATE), RATE)
    outcome = asrpipe("transcribe", an4.folder, shared / "noise", tmp_path / "zeros.wav")
    assert outcome.out.split() == ["birds", "boat", "coffee-shop", "fireplace", "zeros"]
    assert "birds.opus: no speech was found" in outcome.err and "may be faint or distant speech" in outcome.err


def test_speech_without_a_pause_is_cut_too(an4, model):
    speech = [soundfile.read(path, dtype="float32")[0][4000:-1600] for path in an4.utterances] * 2
    transcript = model.transcribe(np.concatenate(speech), RATE)
    assert transcript.seconds > 35 and max(segment.end - segment.start for segment in transcript.segments) <= 30
    assert count_errors(" ".join(an4.utterances.values()).split() * 2, transcript.text.split()).percent < 15


def test_a_stream_gives_each_segment_within_a_second(model, talk):
    transcript, arrivals = streamed(model, talk.samples, chunks_of(RATE // 10))
    assert_is_the_talk(transcript, talk)
    assert all(0.5 < arrival - segment.end <= 1 for arrival, segment in zip(arrivals, transcript.segments, strict=True))
    assert len(streamed(model, talk.samples, chunks_of(RATE), pause=GAP + 2)[0].segments) < len(talk.spans)


@pytest.mark.parametrize("rate", [RATE, 44100])
def test_streams_in_threads_do_not_depend_on_their_chunks(model, talk, rate):
    samples = soxr.resample(talk.samples, RATE, rate)
    random_sizes = iter(lambda chance=np.random.default_rng(0): chance.choice([0, 1, 37, 2000, 30_000]), None)  # noqa: B008
    with ThreadPoolExecutor(3) as pool:
        sizes = [chunks_of(len(samples)), chunks_of(160), random_sizes]
        first, *others = pool.map(lambda sizes: streamed(model, samples, sizes, rate)[0], sizes)
    assert others == [first, first] and len(first.segments) == len(talk.spans)


def test_partial_words_grow_and_finish_ends_the_open_segment(model, talk):
    start, end, text = max(talk.spans, key=lambda span: len(span[2].split()))
    stream, partials = model.stream(sample_rate=RATE), []
    for chunk in np.array_split(talk.samples[int(start * RATE) : int(end * RATE)], 30):
        assert stream.accept(chunk) == []
        partials.append(stream.partial)
    assert partials[0] == "" and len(set(partials)) > 2 and partials[-1].split()[:2] == text.split()[:2]
    assert stream.finish() == stream.finish() and stream.finish().text == text and stream.partial == ""
    with pytest.raises(InputError, match="finished"):
        stream.accept(np.zeros(1))


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        (np.array([0, np.nan]), "sample 1 is NaN"),
        (np.zeros((1, 1600)), r"shape \(1, 1600\)"),
        (np.zeros((1600, 2)), "channel=0"),
        (np.float32(0.1), r"shape \(\)"),
        (np.full(1600, 3000.0), "divide them by 32768"),
        (np.zeros(1600, np.int32), "int32"),
        (b"\0\0", "frombuffer"),
        (None, "Give an array"),
    ],
)
def test_a_stream_goes_on_after_a_bad_chunk(model, talk, chunk, message):
    start, end, text = talk.spans[0]
    first, second = np.array_split(talk.samples[int(start * RATE) : int(end * RATE)], 2)
    stream = model.stream(RATE)
    stream.accept(first)
    with pytest.raises(InputError, match=message):
        stream.accept(chunk)
    assert stream.accept([]) == stream.accept(second) == [] and stream.finish().text == text


def test_wrong_arguments(model):
    for call in (
        lambda: model.transcribe(np.zeros(5)),
        lambda: model.transcribe("x.wav", 16000),
        lambda: model.stream(16),
    ):
        with pytest.raises(InputError, match="sample_rate"):
            call()
    with pytest.raises(InputError, match="pause"):
        model.stream(RATE, pause=float("nan"))


def test_a_stream_holds_on_to_no_audio(model, talk):
    stream, held = model.stream(RATE), []
    tracemalloc.start()
    for _ in range(3):
        stream.accept(talk.samples)
        held.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert held[2] - held[1] < talk.samples.nbytes / 20


@pytest.mark.parametrize("form", ["RAW", "WAV"])
def test_standard_input(an4, model, talk, monkeypatch, form):
    samples, file = soxr.resample(talk.samples, RATE, 22050), io.BytesIO()
    soundfile.write(file, samples, 22050, "PCM_16", format=form)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(file.getvalue() + b"\0"), 333)))
    rate = ["--sample-rate=22050"] if form == "RAW" else []
    lines = asrpipe("transcribe", an4.folder, "--stream", "-", "--format=json", *rate).out.splitlines()
    expected, _ = streamed(model, samples, chunks_of(RATE), 22050)
    assert [json.loads(line)["text"] for line in lines] == [segment.text for segment in expected.segments]


def test_ctrl_c_ends_a_stream_with_its_last_words(an4, talk):
    command = [sys.executable, "-m", "asrpipe", "transcribe", an4.folder, "--stream", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write((32767 * talk.samples[: int(talk.spans[1][1] * RATE)]).astype("<i2").tobytes())
        process.stdin.flush()
        assert process.stdout.readline().decode() == f"stdin {talk.spans[0][2]}\n"
        while fcntl.ioctl(process.stdin, termios.FIONREAD, bytes(4)) != bytes(4):  # until it has read all
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert process.stdout.read().startswith(b"stdin ") and process.wait() == 0


@pytest.mark.parametrize(("form", "subtype"), [("WAV", "PCM_U8"), ("FLAC", "PCM_16"), ("MP3", "MPEG_LAYER_III")])
def test_standard_input_that_is_not_16_bit_pcm_is_refused(an4, monkeypatch, form, subtype):
    soundfile.write(file := io.BytesIO(), np.zeros(8000), 8000, subtype, format=form)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(file.getvalue()))))
    assert "S16_LE" in asrpipe("transcribe", an4.folder, "--stream", status=2).err


@pytest.mark.parametrize("stream", [[], ["--stream"]])
def test_ffmpeg_reads_the_subtitles_of_a_folder(an4, talk, ffmpeg, tmp_path, stream):
    (folder := tmp_path / "talks").mkdir()
    soundfile.write(folder / "my talk.wav", talk.samples, RATE)
    ffmpeg(f"-i '{folder}/my talk.wav' {folder}/other.m4a")
    assert "--out" in asrpipe("transcribe", an4.folder, folder, "--format=srt", status=2).err
    for name in ("srt", "vtt"):
        asrpipe("transcribe", an4.folder, folder, f"--format={name}", "--out", tmp_path, *stream)
    assert (
        ffmpeg(f"-i '{tmp_path}/my talk.vtt' -f srt -").replace(b"\r", b"") == (tmp_path / "my talk.srt").read_bytes()
    )
    assert (tmp_path / "other.srt").read_text().count("-->") == len(talk.spans)


def test_the_detector_does_not_tire_of_a_voice(model, tmp_path):
    pytest.importorskip("espeakng_loader")
    _synthesise(requests := _draw_requests("test"), tmp_path)
    files = [soundfile.read(tmp_path / f"{key}.wav", dtype="float32") for key in sorted(requests)[:40]]
    rate = files[0][1]
    samples = np.concatenate([np.pad(speech, (0, round(0.7 * rate))) for speech, _ in files])
    parts = model._recogniser.front_end(rate, pause=0.6).accept(32768 * samples, is_last=True)
    assert sum(part.is_last for part in parts) >= 38  # with one state throughout, it finds 30
