import re
import struct

import numpy as np
import pytest
import soundfile

from asrpipe.audio import read_segments
from asrpipe.errors import InputError
from asrpipe.fingerprints import recording_fingerprint, segment_fingerprint
from asrpipe.kaldi.datadir import Segment, read_data_dir, write_data_dir
from asrpipe.kaldi.tables import read_text

RAMP = np.arange(16000, dtype=np.int16)


def data_dir(folder, **tables):
    soundfile.write(folder / "ramp.wav", RAMP, 16000)
    for name, text in ({"wav": "r ramp.wav"} | tables).items():
        (folder / ("wav.scp" if name == "wav" else name)).write_text(text)
    return read_data_dir(folder)


def samples_of(data, channel=None):
    return {key: samples for r in data.recordings for key, samples, _ in read_segments(r, channel)}


def test_text_as_people_save_it(tmp_path):
    (tmp_path / "text").write_bytes("\ufeffb\tvoilà  x\u00a0y \r\n\r\na\r\n  c z".encode())
    assert read_text(tmp_path / "text") == {"b": ["voilà", "x\u00a0y"], "a": [], "c": ["z"]}


@pytest.mark.parametrize(("encoding", "message"), [("latin-1", "text:2: .* not UTF-8"), ("utf-16-le", "UTF-16")])
def test_other_encodings_are_named(tmp_path, encoding, message):
    (tmp_path / "text").write_bytes("a b\nc voilà\n".encode(encoding))
    with pytest.raises(InputError, match=message):
        read_text(tmp_path / "text")


def test_tables_are_joined_by_key_and_written_in_byte_order(tmp_path):
    wav = "1_4 ramp.wav\n13_1 ramp.wav\n1_2 ramp.wav"
    write_data_dir(tmp_path / "out", data_dir(tmp_path, wav=wav, utt2spk="1_2 1\n13_1 13\n1_4 1"))
    assert (tmp_path / "out/utt2spk").read_text() == "13_1 13\n1_2 1\n1_4 1\n"
    assert (tmp_path / "out/spk2utt").read_text() == "1 1_2 1_4\n13 13_1\n"


def test_segments_are_cut_in_the_16_bit_range(tmp_path):
    data = data_dir(tmp_path, segments="a r 0.25 0.5\nb r 0.5 -1\nc r 0.75 1.4")
    write_data_dir(tmp_path / "out", data)
    for samples in (samples_of(data), samples_of(read_data_dir(tmp_path / "out"))):
        for key, expected in {"a": RAMP[4000:8000], "b": RAMP[8000:], "c": RAMP[12000:]}.items():
            np.testing.assert_array_equal(samples[key], expected)


@pytest.mark.parametrize("subtype", ["PCM_24", "FLOAT"])
def test_deeper_samples_are_scaled_and_a_channel_must_be_chosen(tmp_path, subtype):
    soundfile.write(tmp_path / "two ch.wav", np.stack([0 * RAMP, RAMP], 1) / 32768, 16000, subtype)
    data = data_dir(tmp_path, wav="r two ch.wav")
    np.testing.assert_allclose(samples_of(data, channel=1)["r"], RAMP, atol=0.01)
    with pytest.raises(InputError, match=r"2 channel.*data\.channel"):
        samples_of(data)


def test_a_segment_may_name_its_channel_as_for_extract_segments(tmp_path, kaldi):
    soundfile.write(tmp_path / "call.wav", np.stack([RAMP, -RAMP, RAMP // 2], 1), 16000)
    segments = "a r 0.1 0.35 1\nb r 0.25 -1 0\nc r 0.5 1.2 2\n"
    write_data_dir(tmp_path / "out", data_dir(tmp_path, wav="r call.wav", segments=segments))
    (tmp_path / "cuts.scp").write_text("a a.wav\nb b.wav\nc c.wav\n")
    kaldi(f"cd {tmp_path}; extract-segments scp:out/wav.scp out/segments scp:cuts.scp")
    for default in (None, 2):
        samples = samples_of(read_data_dir(tmp_path / "out"), default)
        for key in "abc":
            np.testing.assert_array_equal(samples[key], soundfile.read(tmp_path / f"{key}.wav", dtype="int16")[0])


def test_a_channel_counts_in_a_fingerprint_only_where_it_is_set():
    unset, first, second = (segment_fingerprint(Segment("a", 1.0, 2.0, "x:1", channel)) for channel in (None, 0, 1))
    assert unset == ("a", 1.0, 2.0)
    assert len({unset, first, second}) == 3


@pytest.mark.parametrize("claimed", [0, 100, 0x7FFFF000, 0xFFFFFFDB])
def test_a_pipe_is_read_to_its_end_whatever_its_header_says(tmp_path, claimed):
    data = data_dir(tmp_path, wav=f"r cat {tmp_path}/ramp.wav |")
    wav = bytearray((tmp_path / "ramp.wav").read_bytes())
    wav[4:8], wav[40:44] = struct.pack("<I", claimed + 36), struct.pack("<I", claimed)
    (tmp_path / "ramp.wav").write_bytes(wav)
    np.testing.assert_array_equal(samples_of(data)["r"], RAMP)


@pytest.mark.parametrize("command", ["cat {}|", "cat <{} |", "dd if={} |", "sox '{}' -t wav - |"])
def test_a_file_behind_a_pipe_is_watched(tmp_path, command):
    [recording] = data_dir(tmp_path, wav=f"r {command.format(tmp_path / 'ramp.wav')}").recordings
    before = recording_fingerprint(recording)
    soundfile.write(tmp_path / "ramp.wav", RAMP[:100], 16000)
    assert recording_fingerprint(recording) != before


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"wav": "r ramp.wav\nr ramp.wav"}, "wav.scp:2: the id 'r' is already on line 1"),
        ({"wav": "\n"}, "has no utterances"),
        ({"wav": "r"}, "wav.scp:1: 'r' has no file"),
        ({"wav": "r /no/such.wav"}, "wav.scp:1: recording r (/no/such.wav) cannot be read: No such file"),
        ({"wav": "r wav.scp"}, "cannot be read"),
        ({"wav": "r echo broken >&2; exit 3 |"}, "failed with exit code 3: broken"),
        ({"text": "r hello\nq world"}, "text:2: 'q' has no audio"),
        ({"text": ""}, "text: there is no line for r"),
        ({"segments": "a q 0 1"}, "segments:1: the recording 'q' is not in wav.scp"),
        ({"segments": "a r 0,5 1"}, "segments:1: expected 'utterance recording start end'"),
        ({"segments": "a r 0.5 0.2"}, "utterance a runs from 0.5 s to 0.2 s"),
        ({"segments": "a r 0 1.6"}, "segments:1: utterance a ends at 1.6 s, but its recording is 1 s long"),
        ({"segments": "a r 1.1 1.2"}, "utterance a starts at 1.1 s"),
        ({"segments": "a r 0 1 A"}, "at most a channel, counted from 0"),
        ({"segments": "a r 0 1 -1"}, "at most a channel"),
        ({"segments": "a r 0 1 0 0"}, "at most a channel"),
        ({"segments": "a r 0 1 1"}, "segments:1: utterance a is on channel 1, but its recording has 1"),
    ],
)
def test_faults_are_placed(tmp_path, tables, message):
    with pytest.raises(InputError, match=re.escape(message)):
        samples_of(data_dir(tmp_path, **tables))
