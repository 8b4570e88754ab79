import json

import numpy as np
import pytest
import soundfile
from builders import asrpipe

from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.kaldi.tables import read_table

TEXTS = {"s1-a": 'She said "yes", then; left', "s2-b_c": "=1+1 voilà"}
CSV = 'path,text,speaker\na.wav,"She said ""yes"", then; left",s1\nb c.wav,=1+1 voilà,s2\n'


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "clips").mkdir()
    for name in ("a", "b c"):
        soundfile.write(tmp_path / f"clips/{name}.wav", np.zeros(48000), 16000)
    return tmp_path


def imported(folder, manifest, *options, status=0):
    (folder / "manifest").write_bytes(manifest if isinstance(manifest, bytes) else manifest.encode())
    outcome = asrpipe("data", "import", folder / "manifest", folder / "data", *options, status=status)
    return outcome.err if status else read_data_dir(folder / "data")


@pytest.mark.parametrize(
    "manifest",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        "My corpus, 2024,,\n,,\n" + CSV.replace("path,text,speaker", "Audio File, Transcript ,SPEAKER") + ",,\n\n",
        'sep=;\nPath;Text;Speaker;\nclips\\a.wav;"She said ""yes"", then;\nleft";s1;\nb c.wav;=1+1 voilà;s2;\n',
        'path\ttext\tspeaker\r\na.wav\t"She said ""yes"", then; left"\ts1\r\nb c.wav\t=1+1 voilà\ts2'.encode("utf-16"),
        'client_id\tpath\tsentence\ns1\ta.wav\tShe said "yes", then; left\ns2\tb c.wav\t=1+1 voilà\n',
        "\n".join(
            json.dumps({"audio_filepath": f"clips/{name}.wav", "duration": 3.0, "text": text, "speaker": key[:2]})
            for name, (key, text) in zip(("a", "b c"), TEXTS.items(), strict=True)
        ),
    ],
)
def test_manifests_as_people_save_them(folder, manifest):
    data = imported(folder, manifest)
    assert data.text == TEXTS and data.speakers == {"s1-a": "s1", "s2-b_c": "s2"}
    assert [recording.source for recording in data.recordings] == [str(folder / f"clips/{n}.wav") for n in ("a", "b c")]


def test_common_voices_unbalanced_quotes_are_text(folder):
    data = imported(folder, 'client_id\tpath\tsentence\ns\ta.wav\t"Well\ns\tb c.wav\tno"\n')
    assert data.text == {"s-a": '"Well', "s-b_c": 'no"'}


def test_offsets_become_segments(folder):
    [recording] = imported(folder, "file;offset;duration;words\na.wav;0,5;1;x\na.wav;0:02;;y\n").recordings
    assert [segment[:3] for segment in recording.segments] == [("a-00000500", 0.5, 1.5), ("a-00002000", 2.0, None)]


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("a.wav,hello\n", "no line names an audio column"),
        ("path,text\na.wav,well, no\n", "manifest:2: this row has more cells"),
        ('path,text\na.wav,"open\nb c.wav,x\n', "manifest:2: a quote is out of place"),
        ('path\ttext\na.wav\t"Go\nb c.wav\taway"\n', "manifest:2: a quote is out of place"),
        ("path,from,end\na.wav,1,2\n", "none of starts"),
        ("path,text\nnone.wav,x\na.wav,y\n", "manifest:2 (none.wav)"),
        ("path,text\na.wav,x\na.wav,y\n", "manifest:3: the utterance a is already at"),
        ("path,text,Text\na.wav,x,y\n", "two columns are called"),
        ('{"audio_filepath": "a.wav"}\n[1]\n', "manifest:2: this is not a JSON object"),
        ("path,text\na.wav,voilà\n".encode("cp1252"), "manifest:2: this line is not UTF-8"),
        ("path,text\nrm x |,y\n", "would be taken for a command"),
    ],
)
def test_doubtful_manifests_are_refused_by_line(folder, manifest, message):
    (folder / "rm x |").touch()
    assert message in imported(folder, manifest, status=2) and not (folder / "data").exists()


def test_a_folder_with_text_beside_the_audio(tmp_path):
    for name, text in {"ann/1": "one\ntwo", "bob/1": "three", "bob/2": None}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / f"in/{name}.flac", np.zeros(800), 8000)
        if text:
            (tmp_path / f"in/{name}.txt").write_text(text)
    (tmp_path / "in/ann").symlink_to((tmp_path / "in/ann").rename(tmp_path / "elsewhere"))
    (tmp_path / "in/bob/3.txt").write_text("four")
    said = asrpipe("data", "import", tmp_path / "in", tmp_path / "data").err
    assert "bob/2.flac" in said and "bob/3.txt" in said
    data = read_data_dir(tmp_path / "data")
    assert (data.text, data.speakers) == ({"ann-1": "one two", "bob-1": "three"}, {"ann-1": "ann", "bob-1": "bob"})


def test_split_and_combine_undo_each_other(tones, tmp_path):
    a, b, both = (tmp_path / name for name in ("a", "b", "both"))
    asrpipe("data", "split", tones / "train", a, b, "--share", "0.4")
    assert read_table(a / "spk2utt").keys() ^ read_table(b / "spk2utt").keys() == {"s0", "s1"}
    asrpipe("data", "combine", both, a, b)
    assert all(read_table(both / name) == read_table(tones / "train" / name) for name in ("wav.scp", "text", "utt2spk"))
    assert "exists already" in asrpipe("data", "combine", both, a, b, status=2).err
    (a / "text").write_text((a / "text").read_text().replace(" ab", " x"))
    assert "other lines for" in asrpipe("data", "combine", tmp_path / "clash", both, a, status=2).err


@pytest.mark.parametrize(("files", "grouping"), [(("a", "b c"), "recording"), (("a",), "utterance")])
def test_one_speaker_is_split_by_recording_or_else_by_utterance(folder, files, grouping):
    rows = [f"{name}.wav,s,{start},{start + 0.5},x\n" for name in files for start in (0, 0.5, 1, 1.5)]
    imported(folder, "path,speaker,start,end,text\n" + "".join(rows))
    said = asrpipe("data", "split", folder / "data", folder / "rest", folder / "dev", "--share", "0.5").out
    assert f"Split by {grouping}" in said
    rest, dev = read_data_dir(folder / "rest"), read_data_dir(folder / "dev")
    assert len(rest.speakers) == len(dev.speakers) == len(rows) / 2
    assert len(rest.recordings) == len(dev.recordings) == 1


def test_a_subset_takes_every_table_along(shared, tones, tmp_path):
    source, out = shared / "formats/kaldi_dirs/mini_librispeech2", tmp_path / "out"
    (tmp_path / "list").write_text("lbi-6241-61943-0000 and more\nnobody\n")
    assert "nobody" in asrpipe("data", "subset", source, out, "--utterances", tmp_path / "list").err
    assert {path.name for path in out.iterdir()} == {path.name for path in source.iterdir()} - {"data"}
    assert all(len(read_table(path)) == 1 for path in out.iterdir() if path.is_file())
    assert read_table(out / "feats.scp")["lbi-6241-61943-0000"].startswith(f"{source}/data/")
    asrpipe("data", "subset", tones / "train", tmp_path / "five", "--count", "5")
    asrpipe("data", "combine", tmp_path / "six", out, tmp_path / "five")
    assert len(read_table(tmp_path / "six/segments")) == len(read_data_dir(tmp_path / "six").speakers) == 6
