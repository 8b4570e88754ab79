import shutil

import numpy as np
import pytest
import soundfile
from builders import asrpipe

from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.kaldi.tables import read_table


def write(folder, **tables):
    folder.mkdir(exist_ok=True)
    soundfile.write(folder / "a.wav", np.zeros(32000), 16000)
    soundfile.write(folder / "b.wav", np.zeros((8000, 2)), 8000)
    for name, text in tables.items():
        (folder / name.replace("_", ".")).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


@pytest.fixture
def messy(tmp_path):
    good = range(6, 0, -1)
    return write(
        tmp_path,
        wav_scp="ra a.wav\nrb b.wav\nrc gone.wav\nrd exit 3 |\nra a.wav\n",
        segments="".join(f"u{n} ra 0 1.{n}\n" for n in good)
        + "late ra 1 9\nc rc 0 1\nlost rx 0 1\nb rb 0 -1\nmute ra 0 1\n",
        text="".join(f"{key} héllo\r\n" for key in [*(f"u{n}" for n in good), "late", "c", "lost", "b", "ghost"]),
        utt2spk="".join(f"{key} s{len(key)}\n" for key in [*(f"u{n}" for n in good), "late", "c", "lost", "b", "mute"]),
        spk2gender="s1 f\ns2 m\ns4 f\n",
    )


def test_every_problem_is_listed_in_one_pass(messy):
    before = {path: path.read_bytes() for path in messy.iterdir()}
    outcome = asrpipe("validate", messy, status=2)
    for expected in (
        "segments:7: utterance late ends at 9 s, but its recording is 2 s long",
        "segments:9: the recording 'rx' is not in wav.scp",
        "text: there is no line for mute",
        "text:11: 'ghost' has no audio",
        "wav.scp:3: rc: ",
        "wav.scp:4: rd: exit 3 | failed with exit code 3",
        "wav.scp:5: the id 'ra' is already on line 1",
        "text: it has Windows line ends",
        "11 utterances, 3 speakers, 4 recordings",
        "shortest 1.00, median 1.25, longest 1.60 seconds",
        "1 at 16000 Hz with 1 channel(s), 1 at 8000 Hz with 2 channel(s)",
    ):
        assert expected in outcome.out
    assert "7 problem(s). --fix would repair 7" in outcome.err
    assert before == {path: path.read_bytes() for path in messy.iterdir()}


def test_fix_drops_what_is_incomplete_and_keeps_a_backup(messy):
    before = (messy / "text").read_bytes()
    assert "dropping 5 utterance(s): late, c, lost, mute, ghost" in asrpipe("validate", messy, "--fix").out
    assert (messy / ".backup/1/text").read_bytes() == before
    assert (messy / "text").read_text() == "b héllo\n" + "".join(f"u{n} héllo\n" for n in range(1, 7))
    assert read_table(messy / "wav.scp") == {"ra": "a.wav", "rb": "b.wav"}
    assert read_table(messy / "spk2gender").keys() == read_table(messy / "spk2utt").keys() == {"s1", "s2"}
    assert len(read_data_dir(messy).speakers) == 7
    assert "Repaired" not in asrpipe("validate", messy, "--fix").out


@pytest.mark.parametrize("text", [b"b x\na one\na two\n", "b x\na voilà\n".encode("latin-1"), b"a,one\nb,x\n"])
def test_fix_leaves_alone_what_only_the_owner_can_settle(tmp_path, text):
    write(tmp_path, wav_scp="b a.wav\na a.wav\n", text=text)
    asrpipe("validate", tmp_path, "--fix", status=2)
    assert (tmp_path / "text").read_bytes() == text and (tmp_path / "wav.scp").read_text() == "a a.wav\nb a.wav\n"


def test_fix_does_not_empty_a_directory_whose_disk_is_not_mounted(tmp_path):
    write(tmp_path, wav_scp="a /not/mounted/a.wav\nb /not/mounted/b.wav\n")
    assert "would drop 2 of 2" in asrpipe("validate", tmp_path, "--fix", status=2).err
    assert len(read_table(tmp_path / "wav.scp")) == 2


def test_commands_can_be_refused_everywhere(tmp_path, experiment):
    write(tmp_path, wav_scp=f"a touch {tmp_path}/ran |\n", text="a ab\n")
    assert "is a command" in asrpipe("validate", tmp_path, "--no-pipes", status=2).out
    assert "is a command" in asrpipe("features", tmp_path, tmp_path / "out", "--no-pipes", status=2).err
    assert "wav.scp:1" in experiment.run(f"data.dev={tmp_path}", "data.allow_pipes=false", status=2).err
    asrpipe("validate", tmp_path, "--tables-only")
    assert not (tmp_path / "ran").exists()


def test_real_directories(shared, tmp_path):
    if not shutil.which("sox"):
        pytest.skip("sox is not installed")
    first, second = (shared / "formats/kaldi_dirs" / name for name in ("mini_librispeech", "mini_librispeech2"))
    assert "mfcc.conf" in asrpipe("features", first, tmp_path, "type=mfcc", "--nj=1").err
    assert read_table(tmp_path / "utt2num_frames") == read_table(first / "utt2num_frames")
    assert "No problems" in asrpipe("validate", first).out
    [problem, *summary] = asrpipe("validate", second, status=2).out.splitlines()
    assert "segments:1: utterance lbi-3536-23268-0000 ends at 20.89 s, but its recording is 19.89 s long" in problem
    assert "feats.scp: 13 columns" in summary[-1]


def test_fix_does_not_cut_the_other_tables_down_to_a_truncated_wav_scp(tmp_path):
    write(tmp_path, wav_scp="a a.wav\n", text="a x\nb y\nc z\n")
    assert "would drop 2 of 3" in asrpipe("validate", tmp_path, "--fix", status=2).err


@pytest.mark.parametrize("line", ["c,a.wav", "c gone.wav\nc a.wav"])
def test_no_transcript_is_dropped_while_wav_scp_is_in_doubt(tmp_path, line):
    write(tmp_path, wav_scp=f"a a.wav\nb a.wav\n{line}\n", text="a x\nb y\nc z\n")
    asrpipe("validate", tmp_path, "--fix", status=2)
    assert len(read_table(tmp_path / "text")) == 3


def test_speaker_tables_survive_without_utt2spk(tmp_path):
    speakers = {"spk2utt": "s a b\n", "spk2gender": "s f\n", "spk_xvector.scp": "s x.ark:2\n"}
    write(tmp_path, wav_scp="b a.wav\na a.wav\n", vad_scp="a vad.ark:2\nb vad.ark:9\n")
    for name, text in speakers.items():
        (tmp_path / name).write_text(text)
    assert read_data_dir(tmp_path).speakers == {"a": "s", "b": "s"}
    asrpipe("validate", tmp_path, "--fix")
    assert all((tmp_path / name).read_text() == text for name, text in (speakers | {"utt2spk": "a s\nb s\n"}).items())


@pytest.mark.parametrize(("first", "second", "is_noted"), [("s13_a", "s1_a", True), ("s1-a", "s13-a", False)])
def test_a_note_where_kaldis_speaker_order_fails(tmp_path, first, second, is_noted):
    utt2spk = f"{second} {second[:-2]}\n{first} {first[:-2]}\n"
    write(tmp_path, wav_scp=f"{second} a.wav\n{first} a.wav\n", utt2spk=utt2spk)
    after_fix = asrpipe("validate", tmp_path, "--fix").out.partition("Now:")[2]
    assert (f"{first} sorts before {second}, but its speaker sorts after" in after_fix) == is_noted
    assert len(read_table(tmp_path / "utt2spk")) == 2
