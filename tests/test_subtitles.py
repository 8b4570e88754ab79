import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from asrpipe.recognition.formats import formatter
from asrpipe.recognition.subtitles import cues_of
from asrpipe.recognition.transcript import Transcript, TranscriptSegment, Word


def spoken(segments, split="words", seconds_per_word=lambda: 0.3):
    time, timed = 0.0, []
    for words in segments:
        timed.append([])
        for word in words:
            timed[-1].append(Word(word, time, time := time + seconds_per_word(), 0.9))
        time += 0.6
    return Transcript.of([TranscriptSegment(words, split) for words in timed], time, None)


@pytest.mark.parametrize("seed", range(10))
def test_cues_keep_every_word_and_fit_the_screen(seed):
    chance = random.Random(seed)
    segments = [["x" * chance.randint(1, 14) for _ in range(chance.choice([1, 9, 80]))] for _ in range(5)]
    transcript = spoken(segments, seconds_per_word=lambda: chance.uniform(0.1, 1.2))
    cues = list(cues_of([transcript]))
    assert " ".join(line for cue in cues for line in cue.lines) == transcript.text
    assert all(len(cue.lines) <= 2 and max(map(len, cue.lines)) <= 42 for cue in cues)
    assert all(0 < cue.end - cue.start <= 7.001 for cue in cues) and cues[-1].end <= transcript.seconds
    for cue, following in pairwise(cues):
        assert cue.end == following.start or cue.start + 0.999 <= cue.end < following.start


@pytest.mark.parametrize(("text", "longest"), [("今天天气很好" * 20, 21), ("วันนี้ดี" * 30, 70)])
def test_unspaced_text_is_measured_in_columns(text, longest):
    lines = [line for cue in cues_of([spoken([text], "mixed", lambda: 0.02)]) for line in cue.lines]
    assert "".join(lines) == text and longest * 0.6 < max(map(len, lines)) <= longest
    assert all(line[0].isalpha() for line in lines)


def test_words_stay_text():
    transcript = spoken([["<b>", "R&D", "-->", '"x\\']])
    lines = list(formatter("vtt")("a", Path("a.wav"), [transcript]))
    assert lines == ["WEBVTT", "", "00:00:00.000 --> 00:00:01.200", '&lt;b&gt; R&amp;D --&gt; "x\\', ""]
    [line] = formatter("json")("a", Path("a.wav"), [transcript])
    assert json.loads(line)["segments"][0]["text"] == transcript.text


def test_the_clock_carries_over():
    transcript = Transcript.of([TranscriptSegment([Word("a", 3599.9996, 3661.5, None)])], 4000, None)
    assert list(formatter("srt")("a", Path(), [transcript]))[:2] == ["1", "01:00:00,000 --> 01:00:07,000"]
