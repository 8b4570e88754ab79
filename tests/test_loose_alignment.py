"""Aligning to a transcript that may be wrong, on made-up scores whose true times are known."""

from itertools import pairwise, product

import numpy as np
import pytest
import soundfile

from asrpipe.alignment.anchors import find_anchors
from asrpipe.alignment.loose import LooseAligner
from asrpipe.alignment.phone_set import SILENCE, THREE_STATES, TWO_STATES, PhoneSet
from asrpipe.alignment.sounds import HeardSounds, _best_sounds
from asrpipe.audio import read_segments, segment_blocks
from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import Recording, Segment
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.units import Units
from asrpipe.recognition.aligned_text import DOUBTFUL, AlignedText, Misfit, TimedToken
from asrpipe.recognition.cutting import cut
from asrpipe.recognition.transcript import Word
from asrpipe.recognition.written_text import TextReader

LETTERS = "abcdefghijklmnop"
UNITS = Units.characters([LETTERS])
MODELS = {
    "ctc": (UNITS, 0.03),
    "hybrid": (FrameClasses(PhoneSet(UNITS, THREE_STATES).monophones()), 0.01),
    "subsampled": (FrameClasses(PhoneSet(UNITS, TWO_STATES).monophones()), 0.03),
}


def random_words(chance, count):
    return ["".join(chance.choice(list(LETTERS), chance.integers(3, 7), replace=False)) for _ in range(count)]


def spoken(classes, words, chance):
    """Noisy scores of the words, with a pause after some, and the first frame of each word."""
    columns, starts = [], []
    for word in words:
        starts.append(len(columns))
        if isinstance(classes, Units):
            columns += [column for unit in classes.spell([word]) for column in (classes.numbers[unit], 0, 0)]
            continue
        [phones] = classes.hmms.pronunciations(word)
        for phone in phones + (SILENCE,) * (chance.random() < 0.3):
            pdfs = dict.fromkeys(classes.columns[move.id] for move in classes.hmms.moves((0, phone, 0)))
            columns += [pdf for pdf in pdfs for _ in range(3 if len(pdfs) == 3 else 2)]
    scores = chance.normal(-10, 0.5, (len(columns), len(classes.symbols))).astype(np.float32)
    scores[np.arange(len(columns)), columns] = 0
    return scores, starts


def aligned(model, scores, text):
    classes, frame_shift = MODELS[model]
    words = TextReader(classes, TextConfig(), [" ".join(text)])(" ".join(text)).spoken
    return LooseAligner(classes, frame_shift)(
        scores, [word.pronunciations for word in words], np.ones(len(scores), bool)
    )


@pytest.mark.parametrize("model", MODELS)
def test_errors_of_any_size_stay_where_they_are(model):
    """Of 700 words, the text lacks 5, then 220, and has 8, then 900 that were never spoken, and a number."""
    chance = np.random.default_rng(0)
    words = random_words(chance, 700)
    scores, starts = spoken(MODELS[model][0], words, chance)
    sources = [*range(100), *range(105, 200), *[None] * 8, *range(200, 300), *range(520, 600), *[None] * 900]
    sources += range(600, 700)
    text = [words[source] if source is not None else random_words(chance, 1)[0] for source in sources]
    text[50], sources[50] = "1984", None

    alignment = aligned(model, scores, text)
    found = {sources[word.number]: word.start for word in alignment.words}
    assert found == {source: starts[source] for source in sources if source is not None}
    words_with_unexplained_speech = np.searchsorted(starts, np.flatnonzero(alignment.is_unexplained), "right") - 1
    assert set(words_with_unexplained_speech) == {50, *range(100, 105), *range(300, 520)}


@pytest.mark.parametrize("model", MODELS)
def test_of_another_text_only_a_few_words_are_found_by_chance(model):
    chance = np.random.default_rng(1)
    scores, _ = spoken(MODELS[model][0], random_words(chance, 60), chance)
    assert len(aligned(model, scores, random_words(chance, 60)).words) < 12
    assert aligned(model, scores, []).words == aligned(model, scores[:0], ["abc"]).words == []


def test_a_text_that_repeats_itself_is_anchored_in_order():
    chance = np.random.default_rng(2)
    words = chance.integers(30, size=(50, 4)).tolist() * 40
    sounds = np.ravel(words)
    sounds[chance.random(len(sounds)) < 0.15] = 30
    anchors = find_anchors(HeardSounds(sounds, 10 * np.arange(len(sounds))), words)
    assert len(anchors) > 400 and all(frame == 40 * word for frame, word in anchors)


def test_the_best_sounds_equal_brute_force():
    chance = np.random.default_rng(3)
    for _ in range(30):
        costs = chance.exponential(size=(5, 3))
        paths = np.array(list(product(range(3), repeat=5)))
        best = tuple(paths[np.argmin(costs[range(5), paths].sum(axis=1) + (np.diff(paths) != 0).sum(axis=1))])
        assert tuple(_best_sounds(costs.copy(), 1.0)) == best


def test_text_as_people_write_it():
    lexicon = {word: {tuple(word): 1.0} for word in ("WELL", "KNOWN", "DON'T", "U.S.", "KNELL", "OWN")}
    text = "\ufeff“Well-known” — don\N{RIGHT SINGLE QUOTATION MARK}t, u.s.\u00a0No\u00adwn 42! [noise], &"
    read = TextReader(Units.phones(lexicon), TextConfig(), [text])
    written, words = read(text)
    assert written == text.split() and read.unpronounceable == ["&", "42"]
    assert [(word.word, word.written) for word in words] == [
        *[("WELL", 0), ("KNOWN", 0), ("DON'T", 2), ("U.S.", 3), ("NOWN", 4), ("42", 5), ("&", 7)]
    ]


def test_segments_read_in_blocks_equal_those_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("asrpipe.audio.decoding._BLOCK_SAMPLES", 800)
    soundfile.write(tmp_path / "a.wav", np.random.default_rng(0).uniform(-1, 1, (8000, 2)), 8000)
    times = [(0, 0.1), (0.05, 0.731), (0.1, 0.2), (0.5, None), (0.9, 1.0), (0.95, 1.3)]
    segments = [Segment(str(number), *span, channel=number % 2) for number, span in enumerate(times)]
    recording = Recording("a", str(tmp_path / "a.wav"), segments)
    blocks = list(segment_blocks(recording, 8000, None))
    for key, samples, _ in read_segments(recording):
        parts, are_last = zip(*[block[1:] for block in blocks if block[0].utterance == key], strict=True)
        assert np.array_equal(np.concatenate(parts), samples) and are_last[-1] and not any(are_last[:-1])
    with pytest.raises(InputError, match="ends at 2 s"):
        list(segment_blocks(recording._replace(segments=[Segment("x", 0, 2)]), 8000, 0))


@pytest.mark.parametrize(("is_ctc", "kept"), [(False, ["a b", "d", "e f"]), (True, ["e f"])])
def test_a_doubtful_word_takes_all_between_its_pauses_and_ctcs_short_gaps_are_none(is_ctc, kept):
    starts = {"a": 0, "b": 1, "c": 2.1, "d": 3.2, "e": 7, "f": 8}
    tokens = [TimedToken(Word(word, start, start + 1, 1.0), n, []) for n, (word, start) in enumerate(starts.items())]
    stretches = cut(AlignedText(9, list(starts), tokens, [Misfit(2.1, 3.1, DOUBTFUL, "c")]), is_ctc)
    assert [" ".join(token.word.word for token in part.tokens) for part in stretches if not part.problem] == kept
    assert all(before.end <= after.start for before, after in pairwise(stretches)) and stretches[-1].end == 9
