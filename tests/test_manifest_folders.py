"""Folders as sets: their transcripts, annotations, tables and splits."""

import shutil

import pytest
from builders import asrpipe
from manifest_samples import NAMED_SPANS, SRT, TWO_TIERS, WEBVTT, json_lines, utterances, write

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.sources import is_data_dir, locate_set, read_set, set_name
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import read_data_dir


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.TXT", "0 61234 Two for tea.\n", "Two for tea."),
        ("a.TXT", "2000 23900 9 lives\n", "9 lives"),
        ("a.lab", "0 2500000 sil\n2500000 9000000 two -31.5\n9000000 9900000 teas -8.0\n.\n", "two teas"),
        ("a.lab", "0 2200000 t -1.5 two\n2200000 3600000 uw -2.5\n3600000 4300000 t -1.0 tea\n", "two tea"),
        ("a.txt", "0.000000\t1.250000\ttwo for\n1.250000\t2.000000\ttea\n", "two for tea"),
        ("a.lab", "0.0 1.5 two for\n1.5 2.0 tea\n", "two for tea"),
        ("a.lab", "separator ;\nnfields 1\n#\n0.20 125 pau\n0.55 125 two\n0.90 125 teas\n", "two teas"),
        ("a.lab", "10 20 go\n", "10 20 go"),
        ("a.txt", "1914 1918 were the years\n", "1914 1918 were the years"),
        ("a.txt", "0 1000 2000 3000\n", "0 1000 2000 3000"),
    ],
)
def test_times_in_a_transcript_are_no_words(tmp_path, name, content, words):
    assert read_set(write(tmp_path, {"a.WAV": 1, name: content}), ManifestConfig()).text == {"a": words}


def test_a_folder_names_all_that_it_passes_over(tmp_path):
    files = {"a.m4a": 1, "a.txt": "one", "b.wav": 1, "b.mp4": 1, "b.txt": "two", "b.TextGrid": TWO_TIERS}
    files |= {"audio/c.wav": 1, "notes/c.vtt": WEBVTT, "notes/c.srt": SRT, "d.srt": SRT, "e.wav": 1, "f.dss": "?"}
    write(tmp_path / "in", files | {"metadata.csv": "speaker,age\nbo,30\n"})
    said = asrpipe("data", "import", tmp_path / "in", tmp_path / "out").err
    whole_files = [("a.m4a", 0, None, None, "one"), ("b.wav", 0, None, None, "two")]
    assert utterances(read_data_dir(tmp_path / "out")) == whole_files + [("c.wav", *row[1:]) for row in NAMED_SPANS]
    assert all(name in said for name in ("b.mp4", "b.TextGrid", "c.srt", "d.srt", "e.wav", "f.dss", "metadata.csv"))
    shutil.copy(tmp_path / "in/notes/c.vtt", tmp_path / "in/notes/c.fr.vtt")
    assert "both describe" in asrpipe("data", "import", tmp_path / "in", tmp_path / "out2", status=2).err


COMMON_VOICE = "client_id\tpath\tsentence\n"


@pytest.mark.parametrize(
    "files",
    [
        {
            "clips/a.mp3": 1,
            "clips/b.mp3": 1,
            "train.tsv": COMMON_VOICE + "s\ta.mp3\tone\n",
            "dev.tsv": COMMON_VOICE,
            "test.tsv": COMMON_VOICE + "t\tb.mp3\ttwo\n",
            "validated.tsv": COMMON_VOICE + "s\ta.mp3\tone\nt\tb.mp3\ttwo\n",
        },
        {
            "train/a.wav": 1,
            "test/a.wav": 1,
            "train/metadata.csv": "file_name,transcription\na.wav,one\n",
            "test/metadata.jsonl": json_lines({"file_name": "a.wav", "transcription": "two"}),
        },
        {
            "data/train/a.wav": 1,
            "data/test/a.wav": 1,
            "metadata.csv": "file_name,transcription\ndata/train/a.wav,one\ndata/test/a.wav,two\n",
        },
    ],
)
def test_the_splits_of_a_folder_stay_apart(tmp_path, files):
    folder = write(tmp_path / "in", files)
    asrpipe("data", "import", folder, tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["test", "train"]
    for role, words in {"train": "one", "test": "two"}.items():
        path = locate_set(folder, role)
        assert set_name(path) == role and not is_data_dir(path) and is_data_dir(tmp_path / "out" / role)
        assert list(read_set(path, ManifestConfig()).text.values()) == [words]
        assert list(read_data_dir(tmp_path / "out" / role).text.values()) == [words]
    with pytest.raises(InputError, match="has no split for this set"):
        read_set(locate_set(folder, "dev"), ManifestConfig())


def test_a_folder_with_only_a_training_split_gives_no_test_set(tmp_path):
    write(tmp_path, {"talk.wav": 1, "train.csv": "wav,text\ntalk.wav,x\n"})
    with pytest.raises(InputError, match=r"no split for this set, but only .*train.csv"):
        read_set(locate_set(tmp_path, "test"), ManifestConfig())
