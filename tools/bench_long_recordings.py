"""`asrpipe align` and `asrpipe segment` on chapters with spoiled transcripts, and on hours in one file.

usage: python tools/bench_long_recordings.py DATA WORK [dev-mini] [test-mini] [hours]
"""

import sys
from collections import defaultdict
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
from benchmarking import ASRPIPE, run, time_and_memory, use_cores
from loose_texts import Chapter, SpoiledText, chapters_of, spoil, write_data_dir
from recognition_data import RATE, released_systems

from asrpipe.kaldi.tables import read_text
from asrpipe.markdown import table

SEEDS = (1, 2, 3)
CHANGED_SHARE = 0.02
FAR_SECONDS = 2.0
TOLERANCE = 0.0501
HOURS = (0.3, 3)

Times = dict[str, list[tuple[float, float, str]]]


def aligned_times(model: Path, data: Path) -> Times:
    run([*ASRPIPE, "align", model, data, data / "times"])
    times = defaultdict(list)
    for line in (data / "times/words.ctm").read_text().splitlines():
        key, _, start, duration, word, _ = line.split()
        times[key].append((float(start), float(start) + float(duration), word))
    return times


def kept_and_wrong(out: Path, truth: Times) -> tuple[int, int]:
    """The words of all segments, and of those whose text is not that of the true words whose middles lie in them."""
    kept = wrong = 0
    text = read_text(out / "text")
    for key, (recording, start, end) in read_text(out / "segments").items():
        said = [word for first, last, word in truth[recording] if float(start) <= (first + last) / 2 < float(end)]
        kept += len(said)
        wrong += 0 if said == text[key] else max(len(said), len(text[key]))
    return kept, wrong


def far_and_in_place(text: SpoiledText, times: list, truth: list) -> tuple[int, int]:
    """The true words that are far from every spoiled place, and those of them that have kept their times."""
    written = set(text.sources)
    spoiled = [(start, end) for number, (start, end, _) in enumerate(truth) if number not in written]
    before = 0
    for source in text.sources:
        if source is None:
            spoiled.append((truth[before][1], truth[before][1]))
        before = before if source is None else source
    found: dict[int, tuple] = {}
    matcher = SequenceMatcher(None, [word for *_, word in truth], [word for *_, word in times], autojunk=False)
    for true_start, start, size in matcher.get_matching_blocks():
        found |= {true_start + step: times[start + step] for step in range(size)}
    far = in_place = 0
    for number, (start, end, _) in enumerate(truth):
        if all(start - last > FAR_SECONDS or first - end > FAR_SECONDS for first, last in spoiled):
            far += 1
            in_place += number in found and np.abs(np.subtract(found[number][:2], (start, end))).max() <= TOLERANCE
    return far, in_place


def measure_accuracy(model: Path, chapters: list[Chapter], work: Path) -> None:
    truth = aligned_times(model, write_data_dir(work / "true", chapters, {c.name: c.words for c in chapters}))
    assert all(len(truth[chapter.name]) == len(chapter.words) for chapter in chapters)
    spoken = sum(map(len, truth.values()))
    rows = []
    for name, changed_share in {"sentences": 0, "sentences and words": CHANGED_SHARE}.items():
        for seed in SEEDS:
            texts = spoil(chapters, seed, changed_share)
            data = write_data_dir(work / "spoiled", chapters, {key: text.words for key, text in texts.items()})
            run([*ASRPIPE, "segment", model, data, work / "cut"])
            kept, wrong = kept_and_wrong(work / "cut", truth)
            rightly_written = sum(source is not None for text in texts.values() for source in text.sources)
            shares = [rightly_written / spoken, kept / spoken, wrong / kept]
            if changed_share and seed == SEEDS[0]:
                times = aligned_times(model, data)
                far, in_place = np.sum([far_and_in_place(texts[key], times[key], truth[key]) for key in truth], axis=0)
                shares.append(in_place / far)
            rows.append([name, seed, *(f"{100 * share:.2f}" for share in shares), ""][:6])
    print(table(["spoiled", "seed", "% rightly written", "% kept", "% of those wrong", "% in place"], rows))


def measure_hours(model: Path, chapters: list[Chapter], work: Path) -> None:
    """The chapters are repeated to make up the length."""
    use_cores(1)
    rows = []
    for hours in HOURS:
        parts: list[Chapter] = []
        while sum(len(part.samples) for part in parts) < hours * 3600 * RATE:
            parts.append(chapters[len(parts) % len(chapters)]._replace(name=str(len(parts))))
        texts = spoil(parts, SEEDS[0], CHANGED_SHARE)
        whole = Chapter(f"{hours}h", np.concatenate([(32767 * part.samples).astype(np.int16) for part in parts]), [])
        words = [word for text in texts.values() for word in text.words]
        data = write_data_dir(work / whole.name, [whole], {whole.name: words})
        seconds = len(whole.samples) / RATE
        del whole
        taken, megabytes = time_and_memory([*ASRPIPE, "align", model, data, data / "times"])
        found = len((data / "times/words.ctm").read_text().splitlines())
        rows.append([f"{seconds / 3600:.2f}", f"{taken:.1f}", f"{seconds / taken:.0f}", megabytes, found, len(words)])
    print(table(["hours", "seconds", "times real time", "MB", "words with times", "words"], rows))


if __name__ == "__main__":
    data_folder, work_folder = (Path(argument).absolute() for argument in sys.argv[1:3])
    released = released_systems(data_folder, work_folder)["20k"]
    wanted = sys.argv[3:] or ["dev-mini", "test-mini", "hours"]
    for data_set in (released.dev, released.test):
        if data_set.name in wanted:
            measure_accuracy(released.checkpoint, chapters_of(data_set), work_folder / f"long_{data_set.name}")
    if "hours" in wanted:
        measure_hours(released.checkpoint, chapters_of(released.dev), work_folder / "long_hours")
