"""Each format of manifest, clean and as people save it."""

import gzip
from pathlib import Path

import pytest
from builders import asrpipe
from manifest_samples import (
    FIRST,
    FORMATS,
    SECOND,
    SRT,
    TWO_TIERS,
    aligned,
    cut,
    eaf,
    json_lines,
    lhotse_recording,
    read,
    referring,
    supervision,
    utterances,
    write,
)

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.sources import read_set
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import read_data_dir

WRITTEN_BY_TOOLS = Path(__file__).parent / "stored/annotations"  # each is named after the program that wrote it


@pytest.fixture
def corpus(tmp_path):
    """talk.wav and wavs/b1.wav have one channel, and call.wav has two. Each has 3 s at 8 kHz."""
    write(tmp_path, {"talk.wav": 1, "wavs/b1.wav": 1, "call.wav": 2})
    return tmp_path


SAVED = {
    "clean": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "praat": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_as_people_save_it(corpus, name):
    text, expected = FORMATS[name]
    for way, encode in SAVED.items():
        assert utterances(read(corpus, name, encode(text))) == expected, way
    assert utterances(read(corpus, name.upper(), text)) == expected


@pytest.mark.parametrize("path", sorted(WRITTEN_BY_TOOLS.iterdir()), ids=lambda path: path.name)
def test_files_that_the_tools_themselves_wrote(corpus, path):
    first = "ŋa said" if path.stem == "lhotse" else FIRST
    rows = utterances(read(corpus, f"talk{path.suffix}", path.read_bytes()))
    assert [(start, end, text) for _, start, end, _, text in rows] == [(0.5, 1, first), (2, 2.5, SECOND)]


def test_import_writes_what_a_config_would_read(corpus):
    data = read(corpus, "set.stm", "call B bo 1 2 (uh) two\ncall A ann 1 2 one\ntalk B cy 0 1 three\n")
    assert [segment.channel for recording in data.recordings for segment in recording.segments] == [0, 1, None]
    assert data.recordings[0].segments[1].place == f"{corpus}/set.stm:1"
    asrpipe("data", "import", corpus / "set.stm", corpus / "out")
    assert utterances(read_data_dir(corpus / "out")) == utterances(data)
    assert "bo-call-00001000 call 1.0 2.0 1\n" in (corpus / "out/segments").read_text()
    assert data.text["bo-call-00001000"] == "uh two"


def test_the_malayalam_table_needs_no_key(shared):
    path = shared / "malayalam/train.tsv"
    rows = [line.split("\t") for line in path.read_text().splitlines()[1:]]
    expected = {f"{speaker}-{number}": " ".join(text.split()) for number, _, speaker, text in rows}
    assert read_set(path, ManifestConfig()).text == expected


@pytest.mark.parametrize(
    ("name", "content", "cause", "key", "value", "expected"),
    [
        ("a.csv", "wav,start,end\ntalk.wav,0,1600\n", "samples or milli", "time_unit", "samples", (0, 0.2, None, None)),
        ("a.csv", "wav,start,end\ntalk.wav,0,1600\n", "a.csv:2", "time_unit", "milliseconds", (0, 1.6, None, None)),
        ("a.csv", "wav,start\ntalk.wav,8000\n", "samples or milli", "time_unit", "samples", (1, None, None, None)),
        ("a.csv", "wav,text,Sentence\ntalk.wav,x,y\n", "'Sentence'", "text_column", "sentence", (0, None, None, "y")),
        ("a.csv", "wav,L1,L2\ntalk.wav,a b,c d\n", "'L1' or 'L2'", "text_column", "L2", (0, None, None, "c d")),
        ("a.csv", "raw,clean\ncall.wav,talk.wav\n", "'raw' or 'clean'", "audio_column", "clean", (0, None, None, None)),
        ("a.csv", "wav,from,end\ntalk.wav,1,2\n", "none of starts", "start_column", "from", (1, 2, None, None)),
        ("talk.TextGrid", TWO_TIERS, "'Ann', 'Bo', 'gloss'", "tiers", "bo", (0, 2, "talk", "two")),
    ],
)
def test_an_ambiguity_names_the_key_that_settles_it(corpus, name, content, cause, key, value, expected):
    with pytest.raises(InputError, match=f"{cause}.*data.{key}="):
        read(corpus, name, content)
    flag = "--" + key.replace("_", "-")
    assert flag in asrpipe("data", "import", corpus / name, corpus / "out", status=2).err
    asrpipe("data", "import", corpus / name, corpus / "out", flag, value)
    assert utterances(read_data_dir(corpus / "out")) == [("talk.wav", *expected)]


def test_a_unit_that_is_meant_for_another_set_is_refused(corpus):
    with pytest.raises(InputError, match=r"a typical utterance lasts 0\.00025 s.*data.time_unit"):
        read(corpus, "a.csv", "wav,offset,duration\ntalk.wav,1,2\n", time_unit="samples")
    data = read(corpus, "a.csv", "wav,offset_s,duration\ntalk.wav,1,2\n", time_unit="samples")
    assert utterances(data) == [("talk.wav", 1, 3, None, None)]


def test_thousands_that_are_read_as_seconds_draw_a_warning(corpus):
    write(corpus, {"a.csv": 'wav,start,stop,duration\ntalk.wav,"8,000","16,000",1.0\n'})
    assert "thousands separators" in asrpipe("data", "import", corpus / "a.csv", corpus / "out").err


def test_unusual_headings_of_ids_and_ends_can_be_named(corpus):
    data = read(corpus, "a.csv", "clip,wav,start,until,text\nc7,talk.wav,1,2,x\n", id_column="clip", end_column="until")
    assert data.text == {"c7": "x"} and utterances(data) == [("talk.wav", 1, 2, None, "x")]


def test_a_key_for_one_set_does_not_stop_another(corpus):
    keys = {"text_column": "said", "speaker_column": "who", "tiers": "tx", "audio_dir": corpus / "wavs"}
    assert read(corpus, "a.csv", "wav,text\ntalk.wav,x\n", **keys).text == {"talk": "x"}
    with pytest.raises(InputError, match="no text column 'said'"):
        read(corpus, "a.csv", "wav,told\ntalk.wav,x y\n", text_column="said")


@pytest.mark.parametrize(
    ("content", "text", "said"),
    [
        ("wav,gender,notes\ntalk.wav,female,a bit noisy\n", None, "there are no transcripts"),
        ("wav,内容\ntalk.wav,今天下雨\n", {"talk": "今天下雨"}, "'内容' is taken for the text"),
        ("wav,text\ntalk.wav,\n", {"talk": ""}, "the text of 1 of 1 utterance(s) is empty"),
        ("wav,text,sentence\ntalk.wav,,x\n", {"talk": "x"}, ""),
        ("wav,text,normalized_text\ntalk.wav,X.,x\n", {"talk": "X."}, ""),
        ("wav,text,Speaker name\ntalk.wav,x,bo\n", {"talk": "x"}, "--speaker-column"),
    ],
)
def test_the_text_column(corpus, content, text, said):
    assert said in asrpipe("data", "import", write(corpus, {"a.csv": content}) / "a.csv", corpus / "out").err
    assert read_data_dir(corpus / "out").text == text


def test_tiers_without_participants_are_speakers_of_their_recording(corpus):
    data = read(corpus, "talk.TextGrid", TWO_TIERS, tiers=["A*", "Bo"])
    assert data.speakers == {"talk-Ann-00000000": "talk-Ann", "talk-Bo-00000000": "talk-Bo"}
    said = asrpipe("data", "import", corpus / "talk.TextGrid", corpus / "out", "--tiers", "Ann,Bob").err
    assert "no text in a tier 'Bob'" in said


@pytest.mark.parametrize("tier", ["tx", "words", "morphs"])
def test_elans_dependent_tiers_take_their_times_and_participant_from_above(corpus, tier):
    tiers = {
        'TIER_ID="morphs" PARENT_REF="tx"': [referring("m2", "t", "two", previous="m1"), referring("m1", "t", "one")],
        'TIER_ID="ref" PARTICIPANT="bo"': [aligned("r", 1, 3, "001")],
        'TIER_ID="tx" PARENT_REF="ref"': [referring("t", "r", "one two"), referring("lost", "lost", "a circle")],
        'TIER_ID="words" PARENT_REF="ref"': [aligned("w2", "x", 3, "two"), aligned("w1", 1, "x", "one")],
    }
    media = 'MEDIA_URL="file:///gone.wav" RELATIVE_MEDIA_URL="./wavs/b1.wav" TIME_ORIGIN="250"'
    assert utterances(read(corpus, "talk.eaf", eaf(tiers, media), tiers=tier)) == [
        ("b1.wav", 0.75, 1.75, "bo", "one two")
    ]


def test_rolling_captions_give_each_line_once(corpus):
    cues = [" \none<00:00.500><c> two</c>", "one two\n ", "one two\nthree<00:02.500><c> four</c>"]
    text = "WEBVTT\n" + "".join(f"\n00:0{n}.000 --> 00:0{n + 1}.000\n{cue}\n" for n, cue in enumerate(cues))
    assert list(read(corpus, "talk.vtt", text).text.values()) == ["one two", "three four"]


@pytest.mark.parametrize("named", ["x_recordings_a.jsonl.gz", "x_supervisions_a.jsonl.gz", ""])
def test_lhotses_recordings_and_supervisions_find_each_other(corpus, named):
    files = {
        "x_recordings_a.jsonl.gz": json_lines(lhotse_recording("call", channels=[0, 1])),
        "x_supervisions_a.jsonl.gz": json_lines(supervision("u", 1, "one", "call", channel=1, speaker="bo")),
    }
    write(corpus, {name: gzip.compress(text.encode()) for name, text in files.items()})
    data = read_set(corpus / named, ManifestConfig())
    assert utterances(data) == [("call.wav", 1, 1.5, "bo", "one")] and data.recordings[0].segments[0].channel == 1


ENTITY = eaf({'TIER_ID="tx"': [aligned("a", 1, 2, "&e;")]}).replace("?>", '?>\n<!DOCTYPE a [<!ENTITY e "x">]>')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("talk.eaf", ENTITY, "talk.eaf:2: ELAN writes no DOCTYPE"),
        ("talk.eaf", eaf({})[:-5], "the XML is damaged"),
        ("talk.TextGrid", TWO_TIERS[:-30], "the file ends too early"),
        ("talk.TextGrid", TWO_TIERS.replace("size = 4", "size = 3"), "more here than the sizes"),
        ("talk.srt", SRT.replace("02,500", "two"), "talk.srt:7: expected times"),
        ("talk.srt", SRT.replace("02,500", "01,500"), "talk.srt:7: it runs from 2 s to 1.5 s"),
        ("other.srt", SRT, "no audio for .*other.srt.*data.audio_dir"),
        ("a.stm", "call C bo 0 1 one\n", "'C' is none of them"),
        ("cuts.jsonl", json_lines(cut(0, [], lhotse_recording(kind="command"))), "comes from a command"),
        ("cuts.jsonl", json_lines(cut(0, [{"id": "u"}])), "cuts.jsonl:1: this is not as lhotse writes it"),
        ("a.jsonl", json_lines(supervision("u", 0, "one")), "need their recordings"),
        ("a.list", json_lines({"key": "u", "wav": "cat talk.wav |", "txt": "one"}), "there is no audio"),
        ("a.json", '{"u": {"wav": "talk.wav"},\n"u": {"wav": "call.wav"}}', "'u' is there twice"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "Save it as CSV"),
    ],
)
def test_bad_manifests_are_refused_with_their_place(corpus, name, content, message):
    with pytest.raises(InputError, match=message):
        read(corpus, name, content)


def test_a_corpus_that_has_moved_is_found_in_audio_dir(corpus):
    data = read(corpus, "a/b/list.csv", "wav,text\nD:\\old\\wavs\\b1.wav,x\n/old/talk.wav,y\n", audio_dir=corpus)
    assert [recording.source for recording in data.recordings] == [f"{corpus}/wavs/b1.wav", f"{corpus}/talk.wav"]


def test_files_that_audio_dir_lacks_are_not_taken_from_elsewhere_unnoticed(corpus, caplog):
    read(corpus, "a.csv", "wav,text\nb1.wav,x\ntalk.wav,y\n", audio_dir=corpus / "wavs")
    assert f"1 sound file(s) are not in {corpus}/wavs: {corpus}/talk.wav" in caplog.text
    outcome = asrpipe("data", "import", corpus / "a.csv", corpus / "out", "--audio-dir", corpus / "wavs", status=2)
    assert "no audio for" in outcome.err
