"""A small manifest in each format, with the utterances that it describes, and the means to write others."""

import json

import numpy as np
import soundfile

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.sources import read_set


def write(folder, files):
    """Write files by name. A number stands for a sound file with so many channels."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            soundfile.write(path, np.zeros((24000, content)), 8000, format="WAV")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def utterances(data):
    """(file, start, end, speaker, text) in order, with None for a speaker that only stands in."""
    rows = []
    for recording in data.recordings:
        for utterance, start, end, *_ in recording.segments:
            speaker = None if data.speakers[utterance] == utterance else data.speakers[utterance]
            rows.append((recording.source.rpartition("/")[2], start, end, speaker, (data.text or {}).get(utterance)))
    return sorted(rows, key=lambda row: row[:2])


def read(folder, name, content, **keys):
    return read_set(write(folder, {name: content}) / name, ManifestConfig(**keys))


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def textgrid(tiers, long=True):
    def fields(**values):
        return "".join(f"    {name} = {value} \n" if long else f"{value}\n" for name, value in values.items())

    text = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + fields(xmin=0, xmax=3)
    text += ("tiers? <exists> \n" if long else "<exists>\n") + fields(size=len(tiers) + 1)
    text += fields(kind='"TextTier"', name='"bell"', xmin=0, xmax=3, size=1, number=0.9, mark='"ding"')
    for number, (name, intervals) in enumerate(tiers.items(), 2):
        text += f"item [{number}]:\n" if long else ""
        text += fields(kind='"IntervalTier"', name=f'"{name}"', xmin=0, xmax=3, size=len(intervals))
        for index, (start, end, words) in enumerate(intervals, 1):
            text += f"intervals [{index}]:\n" if long else ""
            text += fields(xmin=start, xmax=end, text='"' + words.replace('"', '""') + '"')
    return text


def eaf(tiers, media='MEDIA_URL="file:///C:/Field%20work/talk.wav"'):
    """Slot n is at n half-seconds, and slots x and y have no time."""
    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="{n}" TIME_VALUE="{500 * n}"/>\n' for n in range(6))
    return f"""<?xml version="1.0" encoding="UTF-8"?>
        <ANNOTATION_DOCUMENT><HEADER TIME_UNITS="milliseconds"><MEDIA_DESCRIPTOR {media}/></HEADER>
        <TIME_ORDER>{slots}<TIME_SLOT TIME_SLOT_ID="x"/><TIME_SLOT TIME_SLOT_ID="y"/></TIME_ORDER>
        {"".join(f"<TIER {attributes}>{''.join(body)}</TIER>" for attributes, body in tiers.items())}
        </ANNOTATION_DOCUMENT>"""


def aligned(name, start, end, text):
    return annotation("ALIGNABLE", f'ANNOTATION_ID="{name}" TIME_SLOT_REF1="{start}" TIME_SLOT_REF2="{end}"', text)


def referring(name, parent, text, previous=None):
    link = f'PREVIOUS_ANNOTATION="{previous}"' if previous else ""
    return annotation("REF", f'ANNOTATION_ID="{name}" ANNOTATION_REF="{parent}" {link}', text)


def annotation(kind, attributes, text):
    value = f"<ANNOTATION_VALUE>{text}</ANNOTATION_VALUE>"
    return f"<ANNOTATION><{kind}_ANNOTATION {attributes}>\n{value}</{kind}_ANNOTATION></ANNOTATION>\n"


def lhotse_recording(name="talk", channels=(0,), kind="file", **extra):
    source = {"type": kind, "channels": channels, "source": f"{name}.wav"}
    return {"id": name, "sources": [source], "sampling_rate": 8000, "num_samples": 24000, "duration": 3.0} | extra


def supervision(name, start, text, recording="talk", **extra):
    return {"id": name, "recording_id": recording, "start": start, "duration": 0.5, "channel": 0, "text": text} | extra


def cut(start, supervisions, recording=None):
    fields = {"id": f"cut{start}", "start": start, "duration": 1, "channel": 0, "supervisions": supervisions}
    return fields | {"recording": recording or lhotse_recording(), "type": "MonoCut"}


FIRST, SECOND = 'ŋa said "1 < 2"', "42"
ESCAPED = FIRST.replace("<", "&lt;")
INTERVALS = [(0, 0.5, ""), (0.5, 1, FIRST.replace(" said ", " said\n")), (1, 2, " "), (2, 2.5, SECOND)]
SPANS = [("talk.wav", 0.5, 1, "talk", FIRST), ("talk.wav", 2, 2.5, "talk", SECOND)]
NAMED_SPANS = [("talk.wav", 0.5, 1, "Ann_Lee", FIRST), ("talk.wav", 2, 2.5, "bo", SECOND)]
SRT = (
    f"1\n00:00:00,500 --> 00:00:01,000\n<i>ŋa</i> said\n{FIRST[8:]}\n\n2\n00:00:02,000 --> 00:00:02,500\n{{\\an8}}42\n"
)
WEBVTT = """WEBVTT - a talk

STYLE
::cue { color: red }

1
00:00.500 --> 00:01.000 align:start
<v.loud Ann Lee><ruby>ŋa<rt>nga</rt></ruby> <00:00.700><c.x>said</c>&nbsp;&quot;1 &lt; 2"</v>

NOTE this is
no speech

00:00:02.000 --> 00:00:02.500
<v bo>42
"""
FORMATS = {
    "odd.tsv": (
        f"No\tClip\tspeaker\tWhat was said\tNotes\n1\ttalk.wav\tbo\t{FIRST}\ta bit noisy\n",
        [("talk.wav", 0, None, "bo", FIRST)],
    ),
    "stems.csv": (
        "Recording,text\nb1,one\nTALK,two\n",
        [("b1.wav", 0, None, None, "one"), ("talk.wav", 0, None, None, "two")],
    ),
    "units.csv": ("file,Start (ms),end_ms,text\ntalk.wav,500,1000,one\n", [("talk.wav", 0.5, 1, None, "one")]),
    "cut_already.csv": ("file,start_s,end_s,text\ntalk.wav,50,53,one\n", [("talk.wav", 0, None, None, "one")]),
    "quotes.csv": ('audio_file|text\nwavs/b1.wav|"No," I said\n', [("b1.wav", 0, None, None, '"No," I said')]),
    "common_voice.tsv": (
        'client_id\tpath\tsentence_id\tsentence\ns\tb1.wav\t1\t"Go\ns\ttalk.wav\t2\t"""No,"" I said."\n',
        [("b1.wav", 0, None, "s", '"Go'), ("talk.wav", 0, None, "s", '"No," I said.')],
    ),
    "ljspeech.csv": (
        'b1|"At 9, go|"At nine, go\ntalk|Yes.|\n',
        [("b1.wav", 0, None, None, '"At nine, go'), ("talk.wav", 0, None, None, "Yes.")],
    ),
    "filelist.txt": ("wavs/b1.wav|good day|7\n", [("b1.wav", 0, None, "7", "good day")]),
    "speakers_last.txt": (
        "b1|good day|ann\ntalk|good night|bo\n",
        [("b1.wav", 0, None, "ann", "good day"), ("talk.wav", 0, None, "bo", "good night")],
    ),
    "digits.csv": ("b1|1|one\ntalk|1|one\n", [("b1.wav", 0, None, None, "one"), ("talk.wav", 0, None, None, "one")]),
    "words.csv": (
        "clip,text\nb1.wav,open\ntalk.wav,file\n",
        [("b1.wav", 0, None, None, "open"), ("talk.wav", 0, None, None, "file")],
    ),
    "speechbrain.csv": (
        "ID,duration,wav,start,stop,spk_id,wrd\nu,0.5,$data_root/talk.wav,4000,8000,bo,one\n",
        [("talk.wav", 0.5, 1, "bo", "one")],
    ),
    "speechbrain.json": (
        json.dumps(
            {"u": {"wav": {"file": "{data_root}/talk.wav", "start": 4000, "stop": 8000}, "words": "one"}}, indent=1
        ),
        [("talk.wav", 0.5, 1, None, "one")],
    ),
    "nemo.json": (
        json_lines({"audio_filepath": "talk.wav", "offset": 2, "duration": 1, "text": "one", "words": [1]}),
        [("talk.wav", 2, 3, None, "one")],
    ),
    "wenet.list": (json_lines({"key": "u", "wav": "talk.wav", "txt": "one"}), [("talk.wav", 0, None, None, "one")]),
    "list.json": (
        json.dumps([{"audio": {"path": "talk.wav"}, "sentence": "one"}]),
        [("talk.wav", 0, None, None, "one")],
    ),
    "cuts.jsonl": (
        json_lines(
            cut(0.25, [supervision("u", 0.25, FIRST)]),
            cut(0.75, [supervision("u", -0.25, FIRST), supervision("v", 1.25, SECOND)]),
            cut(1, [supervision("u_sp0.9", 0, "slow")], lhotse_recording(transforms=[{"name": "Speed"}])),
            {"id": "mix", "tracks": [], "type": "MixedCut"},
        ),
        SPANS,
    ),
    "talk.TextGrid": (textgrid({"words": INTERVALS, "notes": [(0, 3, "")]}), SPANS),
    "talk.en.TextGrid": (textgrid({"words": INTERVALS}, long=False), SPANS),
    "session.eaf": (eaf({'TIER_ID="tx"': [aligned("a", 1, 2, ESCAPED), aligned("b", 4, 5, SECOND)]}), SPANS),
    "set.stm": (
        f";; a comment\ntalk 1 Ann_Lee 0.5 1 <o,f0,female> {FIRST}\ntalk 1 gap 1 2 ignore_time_segment_in_scoring\n"
        "talk 1 bo 2 2.5 { @ / uh } { 42 / forty two }\n",
        NAMED_SPANS,
    ),
    "talk.srt": (SRT, SPANS),
    "talk.pt-BR.vtt": (WEBVTT, NAMED_SPANS),
}
TWO_TIERS = textgrid({"Ann": [(0, 1, "one")], "Bo": [(0, 2, "two")], "gloss": [(0, 1, "1")]})
