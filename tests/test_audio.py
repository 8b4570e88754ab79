"""Files as ffmpeg writes them, whole, joined, unfinished and damaged, against what ffmpeg decodes."""

import io
import os
import socket
import struct
import threading

import numpy as np
import pytest
import soundfile
from builders import asrpipe

from asrpipe.audio import decoding, read_audio_info, read_sample_rate, read_segments, resampled_blocks
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import Recording, Segment
from asrpipe.progress import log

RATE = 16000
SECONDS = 2
# It begins with noise, so that an estimate from the first frame of a VBR file is far too short.
SIGNAL = (8000 * np.sin(np.arange(SECONDS * RATE) / 5)).astype(np.int16)
SIGNAL[: RATE // 2] = np.random.default_rng(0).normal(0, 5000, RATE // 2)

LOSSLESS = {
    "wav": "-f wav",
    "wav24": "-c:a pcm_s24le -f wav",
    "rf64": "-rf64 always -f wav",
    "aiff": "-f aiff",
    "au": "-f au",
    "caf": "-f caf",
    "w64": "-f w64",
    "flac": "-f flac",
    "ogg_flac": "-c:a flac -f oga",
    "mka": "-c:a pcm_s32le -f matroska",
    "wavpack": "-f wv",
}
LOSSY = {
    "vbr_mp3": "-q:a 2 -f mp3",
    "cbr_mp3": "-f mp3",
    "mp3_in_wav": "-c:a libmp3lame -q:a 2 -f wav",
    "vorbis": "-c:a libvorbis -f ogg",
    "opus": "-f opus",
    "aac": "-f adts",
    "m4a": "-movflags frag_keyframe+empty_moov -f ipod",
    "webm": "-f webm",
    "wma": "-c:a wmav2 -f asf",
    "flv": "-ar 22050 -f flv",
    "avi": "-f avi",
    "ts": "-f mpegts",
    "u8_mka": "-c:a pcm_u8 -f matroska",
}
FORMS = LOSSLESS | LOSSY
ID3V1 = b"TAG" + b"a title".ljust(125, b"\0")
ID3V2 = b"ID3\3\0\0\0\0\4\0" + b"\xff\xfb\x90\0" * 128  # its content looks like the headers of frames
LIST_CHUNK = b"LIST" + struct.pack("<I", 604) + b"INFO" + b"x" * 600


@pytest.fixture(scope="module")
def made(ffmpeg, tmp_path_factory):
    """A folder with each form as NAME.file, and as NAME.pipe from an output in which ffmpeg cannot seek."""
    folder = tmp_path_factory.mktemp("forms")
    soundfile.write(folder / "source.wav", SIGNAL, RATE)
    outputs = [f"{form} {folder}/{name}.file {form} -seekable 0 {folder}/{name}.pipe" for name, form in FORMS.items()]
    outputs += [f"-ar 44100 -ac 2 {FORMS[name]} {folder}/{name}.stereo" for name in ("wav", "flac", "cbr_mp3", "aac")]
    ffmpeg(f"-i {folder}/source.wav {' '.join(outputs)}")
    return folder


@pytest.fixture(scope="module")
def decoded(ffmpeg, made):
    """What ffmpeg decodes from each lossy file."""
    names = [f"{name}.{kind}" for name in LOSSY for kind in ("file", "pipe")]
    inputs = [f"-i {made}/{name}" for name in names]
    outputs = [f"-map {number} -ar {RATE} -f s16le {made}/{name}.raw" for number, name in enumerate(names)]
    ffmpeg(" ".join(inputs + outputs))
    return {name: np.fromfile(made / f"{name}.raw", np.int16) for name in names}


@pytest.fixture(autouse=True)
def warnings(monkeypatch):
    """The warnings that a test leaves in this list make it fail."""
    logged = []
    monkeypatch.setattr(log, "warning", lambda message, *values: logged.append(message % values))
    yield logged
    assert logged == []


def read(source, channel=None):
    """The samples and their rate, which the quick look at a recording must agree with."""
    recording = Recording("r", str(source), [Segment("r")])
    [(_, samples, rate)] = read_segments(recording, channel)
    assert read_audio_info(recording)[:2] == (len(samples), rate)
    assert read_sample_rate(recording) == rate
    return samples, rate


def saved(folder, *pieces):
    (folder / "x").write_bytes(b"".join(piece if isinstance(piece, bytes) else piece.read_bytes() for piece in pieces))
    return folder / "x"


def encoded(form, subtype="PCM_16"):
    file = io.BytesIO()
    soundfile.write(file, SIGNAL, RATE, subtype, format=form)
    return bytearray(file.getvalue())


@pytest.mark.parametrize("kind", ["file", "pipe"])
@pytest.mark.parametrize("name", FORMS)
def test_each_form_alone_and_joined(made, decoded, tmp_path, name, kind):
    path, expected = made / f"{name}.{kind}", decoded.get(f"{name}.{kind}", SIGNAL)
    samples, rate = read(path)
    assert len(samples) / rate == pytest.approx(len(expected) / RATE, abs=0.05)
    assert samples.std() == pytest.approx(expected.std(), rel=0.03)
    joined, _ = read(saved(tmp_path, path, path))
    assert len(joined) == 2 * len(samples)
    if name in LOSSLESS:
        np.testing.assert_array_equal(joined, np.tile(SIGNAL, 2))


@pytest.mark.parametrize(
    "name", ["wav24.pipe", "flac.file", "vorbis.file", "opus.pipe", "vbr_mp3.file", "cbr_mp3.pipe"]
)
def test_what_libsndfile_reads_whole_keeps_its_samples(made, name):
    with soundfile.SoundFile(made / name) as sound:
        np.testing.assert_array_equal(read(made / name)[0], 32768 * sound.read(1 << 20, "float32"))


@pytest.mark.parametrize("name", ["vbr_mp3", "flac", "m4a", "wav"])
def test_every_route_gives_the_same_samples(made, tmp_path, name):
    path = saved(tmp_path, *[made / f"{name}.pipe"] * 2)
    samples, rate = read(path)
    content = path.read_bytes()
    (tmp_path / "ark").write_bytes(b"a AUDIO\4" + struct.pack("<I", len(content)) + content + b"b AUDIO")
    os.mkfifo(tmp_path / "fifo")
    threading.Thread(target=(tmp_path / "fifo").write_bytes, args=[content], daemon=True).start()
    np.testing.assert_array_equal(np.concatenate(list(resampled_blocks(tmp_path / "fifo", rate, None))), samples)
    np.testing.assert_array_equal(read(f"cat {path} |")[0], samples)
    np.testing.assert_array_equal(read(f"{tmp_path}/ark:2")[0], samples)


@pytest.mark.parametrize("name", ["flac.file", "flac.pipe", "wav.pipe"])
def test_an_archive_entry_that_states_no_size_ends_at_the_next_key(made, tmp_path, name):
    ark = saved(tmp_path, b"a ", made / name, b"key-2 ", made / name)
    for offset in (2, 8 + (made / name).stat().st_size):
        np.testing.assert_array_equal(read(f"{ark}:{offset}")[0], SIGNAL)


@pytest.mark.parametrize("name", ["wav", "flac", "cbr_mp3", "aac"])
@pytest.mark.parametrize("between", [b"", ID3V1 + ID3V2], ids=["bare", "tagged"])
def test_joined_parts_take_the_rate_and_channels_of_the_first(made, tmp_path, name, between):
    mono, stereo = made / f"{name}.file", made / f"{name}.stereo"
    seconds = sum(len(samples) / rate for samples, rate in (read(mono), read(stereo, 1)))
    for first, second, channel, expected_rate in [(mono, stereo, None, RATE), (stereo, mono, 1, 44100)]:
        samples, rate = read(saved(tmp_path, first, between, second, ID3V1), channel)
        assert rate == expected_rate and len(samples) / rate == pytest.approx(seconds, abs=0.001)
        assert samples[-rate : -rate // 2].std() > 3000


def test_files_of_different_formats_may_be_joined(made, tmp_path):
    paths = [made / name for name in ("wav.file", "vbr_mp3.pipe", "flac.file", "opus.file", "aac.file", "webm.file")]
    seconds = sum(len(samples) / rate for samples, rate in map(read, paths))
    assert len(read(saved(tmp_path, *paths))[0]) / RATE == pytest.approx(seconds, abs=0.001)


@pytest.mark.parametrize("trailer", [b"", LIST_CHUNK, ID3V2, ID3V1], ids=["bare", "LIST", "ID3v2", "ID3v1"])
@pytest.mark.parametrize("stated", [0, 1000, 2 * len(SIGNAL), 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_ends_where_its_samples_do(tmp_path, stated, trailer):
    wav = encoded("WAV")
    wav[4:8], wav[40:44] = struct.pack("<I", stated and min(stated + 36, 2**32 - 1)), struct.pack("<I", stated)
    np.testing.assert_array_equal(read(saved(tmp_path, bytes(wav), trailer))[0], SIGNAL)


@pytest.mark.parametrize("trailer", [bytes(4096), b"\r\n", LIST_CHUNK[:300]], ids=["zeros", "stray", "cut LIST"])
@pytest.mark.parametrize("form", ["WAV", "FLAC"])
def test_what_follows_a_whole_file_is_no_sound(tmp_path, form, trailer):
    np.testing.assert_array_equal(read(saved(tmp_path, bytes(encoded(form)), trailer))[0], SIGNAL)


@pytest.mark.parametrize(
    ("form", "mark", "offset", "stale"),
    [
        ("AIFF", b"SSND", 4, struct.pack(">I", 1008)),
        ("CAF", b"data", 4, struct.pack(">Q", 1004)),
        ("W64", b"data", 16, struct.pack("<Q", 1024)),
        ("RF64", b"ds64", 16, struct.pack("<Q", 1000)),
        ("AU", b".snd", 8, struct.pack(">I", 1000)),
        ("FLAC", b"fLaC", 22, struct.pack(">I", 4096)),
    ],
)
def test_other_stale_headers(tmp_path, form, mark, offset, stale):
    content = encoded(form)
    place = content.index(mark) + offset
    content[place : place + len(stale)] = stale
    np.testing.assert_array_equal(read(saved(tmp_path, bytes(content)))[0], SIGNAL)


@pytest.mark.parametrize("block_samples", [1 << 20, 100_000])
def test_a_valid_file_in_which_libsndfile_gives_up(ffmpeg, shared, monkeypatch, block_samples):
    path = shared / "noise/fireplace.opus"
    with pytest.raises(soundfile.LibsndfileError):
        soundfile.read(path)
    monkeypatch.setattr(decoding, "_BLOCK_SAMPLES", block_samples)
    samples = np.concatenate(list(resampled_blocks(path, RATE, None)))
    expected = np.frombuffer(ffmpeg(f"-i {path} -ar {RATE} -f s16le -"), np.int16)
    assert len(samples) == pytest.approx(len(expected), abs=2)
    assert np.corrcoef(samples[300_000:400_000], expected[300_000:400_000])[0, 1] > 0.95


def test_a_stale_xing_frame(made, tmp_path):
    mp3 = bytearray((made / "vbr_mp3.file").read_bytes())
    struct.pack_into(">I", mp3, mp3.index(b"Xing") + 8, 10)
    assert len(read(saved(tmp_path, bytes(mp3)))[0]) / RATE == pytest.approx(SECONDS, abs=0.1)


@pytest.mark.parametrize("name", ["wav", "aiff", "flac", "cbr_mp3", "opus", "m4a", "webm"])
def test_a_cut_file_is_read_as_far_as_it_goes_with_a_warning(made, tmp_path, warnings, name):
    content = (made / f"{name}.file").read_bytes()
    samples, rate = read(saved(tmp_path, content[: len(content) * 4 // 5]))
    assert 0.9 < len(samples) / rate < SECONDS - 0.05
    assert "recording r" in warnings[0]
    warnings.clear()


@pytest.mark.parametrize("name", ["flac.file", "flac.pipe", "vbr_mp3.pipe", "aac.file", "opus.file", "m4a.file"])
def test_damage_is_never_silent(made, tmp_path, warnings, name):
    content = bytearray((made / name).read_bytes())
    middle = len(content) * 2 // 3
    content[middle : middle + 800] = np.random.default_rng(0).bytes(800)
    try:
        read(saved(tmp_path, bytes(content)))
    except InputError as error:
        warnings.append(str(error))
    assert any("damaged" in warning or "cut off" in warning for warning in warnings)
    warnings.clear()


def test_the_pauses_of_an_amr_call_keep_their_time(tmp_path):
    speech, no_data = b"\x3c" + bytes(range(31)), b"\x7c"  # frames of 20 ms
    samples, rate = read(saved(tmp_path, b"#!AMR\n", speech * 20, no_data * 60, speech * 10, no_data * 10))
    assert (len(samples), rate) == (16000, 8000)


def test_the_sound_of_a_video(ffmpeg, made, tmp_path, warnings):
    inputs = f"-f lavfi -i color=size=16x16:duration=3 -f lavfi -i anullsrc=duration=1 -i {made}/source.wav"
    two_tracks = "-map 0 -map 1 -map 2 -c:a flac -disposition:a:0 0 -disposition:a:1 default"
    ffmpeg(f"{inputs} -map 0 -map 2 {tmp_path}/a.mp4 -map 0 {tmp_path}/mute.mp4 {two_tracks} {tmp_path}/two.mkv")
    assert len(read(tmp_path / "a.mp4")[0]) / RATE == pytest.approx(SECONDS, abs=0.1)
    with pytest.raises(InputError, match="no audio track"):
        read(tmp_path / "mute.mp4")
    np.testing.assert_array_equal(read(tmp_path / "two.mkv")[0], SIGNAL)
    assert "of its 2 audio tracks, track 1 is read" in warnings[0]
    warnings.clear()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.ffconcat", "ffconcat version 1.0\nfile a.ts\n"),
        ("x.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{folder}/a.ts\n#EXT-X-ENDLIST\n"),
        ("x.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nhttp://127.0.0.1:{port}/a.ts\n#EXT-X-ENDLIST\n"),
    ],
    ids=["concat", "playlist", "url"],
)
def test_what_a_file_names_is_not_opened(made, tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.ts").write_bytes((made / "ts.file").read_bytes())
    with socket.create_server(("127.0.0.1", 0)) as server:
        (tmp_path / name).write_text(text.format(folder=tmp_path, port=server.getsockname()[1]))
        with pytest.raises(InputError, match="cannot be read"):
            read(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_validate_gives_true_lengths(made, tmp_path):
    (tmp_path / "wav.scp").write_text("".join(f"{name} {made}/{name}.pipe\n" for name in ("flac", "m4a", "vbr_mp3")))
    assert "shortest 2.00, median 2.09, longest 2.11 seconds" in asrpipe("validate", tmp_path).out


@pytest.mark.parametrize("name", ["wav", "caf", "flac", "vbr_mp3", "opus", "aac", "webm", "m4a"])
def test_any_bytes_give_samples_or_a_refusal(made, tmp_path, warnings, name):
    chance = np.random.default_rng(0)
    original = (made / f"{name}.file").read_bytes()
    outcomes = set()
    for length in [0, 9, 30, *chance.integers(0, 300, 8), *[len(original)] * 8]:
        content = np.frombuffer(original[:length], np.uint8).copy()
        content[chance.integers(0, chance.choice([60, length + 1]), 2).clip(max=length - 1)[:length]] = chance.integers(
            256
        )
        try:
            [(_, samples, _)] = read_segments(
                Recording("r", str(saved(tmp_path, content.tobytes())), [Segment("r")]), 0
            )
            outcomes.add(samples.dtype)
        except InputError:
            outcomes.add(InputError)
    assert outcomes == {np.dtype(np.float32), InputError}
    warnings.clear()


def test_an_mp3_has_no_flaw_where_its_blocks_meet(tmp_path, monkeypatch):
    monkeypatch.setattr(decoding, "_BLOCK_SAMPLES", 5000)
    time = np.arange(64000) / 16000
    soundfile.write(tmp_path / "a.mp3", 0.3 * np.sin(2000 * time * (1 + time)) * (time % 0.5 < 0.3), 16000)
    in_blocks = np.concatenate(list(resampled_blocks(tmp_path / "a.mp3", 16000, None)))
    np.testing.assert_allclose(in_blocks, 32768 * soundfile.read(tmp_path / "a.mp3")[0], atol=0.1)
