"""The times of the words and phones of transcribed utterances, as CTM and TextGrid files."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import numpy as np

from asrpipe.alignment.aligner import Aligner, Unalignable
from asrpipe.alignment.times import Interval, textgrid, tiers
from asrpipe.decoding.ctm import ctm_line
from asrpipe.errors import some_of
from asrpipe.features.store import FeatureStore
from asrpipe.files import digest
from asrpipe.progress import Progress, log
from asrpipe.recognition.system import TrainedSystem
from asrpipe.workers import map_in_threads

MAX_FILE_NAME_BYTES = 200

Tiers = dict[str, list[Interval]]


def write_alignment_times(
    system: TrainedSystem, store: FeatureStore, text: dict[str, list[str]], folder: Path, threads: int
) -> dict[str, list[str]]:
    """Write words.ctm, phones.ctm and textgrid/. Return the ids of the utterances that failed, by reason."""
    aligner = Aligner(system.card.main_classes)
    frame_shift = system.frame_shift
    if unknown := sorted(word for word in set().union(*text.values()) if not aligner.pronunciations(word)):
        log.warning("%d word(s) have no pronunciation: %s", len(unknown), some_of(unknown))

    def align(item: tuple[str, np.ndarray]) -> tuple[str, Tiers | Unalignable, float]:
        key, scores = item
        seconds = len(scores) * frame_shift
        try:
            alignment = aligner.align(aligner.compile(text[key]), lambda classes: scores.take(classes, axis=1))
        except Unalignable as reason:
            return key, reason, seconds
        return key, tiers(alignment, text[key], aligner.classes, frame_shift), seconds

    failed = defaultdict(list)
    (folder / "textgrid").mkdir()
    with ExitStack() as stack, Progress("align", len(text), "utt") as progress:
        ctm_files = {tier: stack.enter_context(open(folder / f"{tier}.ctm", "wb")) for tier in ("words", "phones")}
        for key, outcome, seconds in map_in_threads(align, system.main_scores(store), threads):
            progress.advance()
            if isinstance(outcome, Unalignable):
                failed[str(outcome)].append(key)
                continue
            for tier, file in ctm_files.items():
                file.writelines(f"{ctm_line(key, *interval)}\n".encode() for interval in outcome[tier])
            textgrid_path(folder / "textgrid", key).write_bytes(textgrid(outcome, seconds).encode())
    return failed


def textgrid_path(folder: Path, key: str) -> Path:
    """A new file for an id. Unsafe characters are percent-encoded, so that an id such as ../x leads nowhere."""
    name = "".join(character if character.isalnum() else quote(character, safe="") for character in key)
    if name.startswith("."):
        name = "%2E" + name[1:]
    path = folder / f"{name}.TextGrid"
    # On Windows and macOS, it exists if another id differs only in letter case.
    if len(name.encode()) > MAX_FILE_NAME_BYTES or path.exists():
        return folder / f"{name[:40]}-{digest(key)}.TextGrid"
    return path
