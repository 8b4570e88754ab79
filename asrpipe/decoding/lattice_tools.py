"""New decode folders from the lattices of others: `asrpipe lattice rescore` and `combine`."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from asrpipe.decoding.decode_folder import (
    HYPOTHESES,
    LATTICES,
    OUTPUT_FILES,
    DecodedUtterance,
    DecodeSummary,
    write_decode_folder,
)
from asrpipe.decoding.graph_decoder import Rescoring
from asrpipe.errors import InputError, some_of
from asrpipe.files import merged_folder
from asrpipe.lattices.archive import lattice_entry
from asrpipe.lattices.combination import Combination, System
from asrpipe.lattices.folder import LatticeSettings, write_settings
from asrpipe.lattices.lattice import Lattice
from asrpipe.lattices.sets import LatticeSet
from asrpipe.lattices.word_times import TimedWord
from asrpipe.progress import log
from asrpipe.scoring.wer import Transcripts
from asrpipe.workflow.record import RECORD


def rescore_set(
    lattices: LatticeSet, rescorings: Sequence[Rescoring], out: Path, references: Transcripts, mbr: bool
) -> DecodeSummary:
    def utterances() -> Iterator[DecodedUtterance]:
        for key, lattice in lattices.determinized():
            for rescore in rescorings:
                lattice = rescore(lattice, lattices.weights)
            yield _utterance(key, lattice, lattices.lang.timed(lattice, lattices.weights, mbr))

    _check_is_new(out, [lattices])
    settings = LatticeSettings(lattices.lang, lattices.weights, lattices.frame_shift, is_rescored=True)
    return _write(out, utterances(), settings, references)


def combine_sets(
    sets: Sequence[LatticeSet], shares: Sequence[float], out: Path, references: Transcripts
) -> DecodeSummary:
    """The words are those with the fewest expected errors under all systems together."""
    _check_is_new(out, sets)
    if len({lattices.lang.has_pieces for lattices in sets}) > 1:
        raise InputError("some of these lattices are over words, and some over pieces of words. Combine one kind.")
    systems = [
        System(each.lang, each.weights, each.frame_shift, share) for each, share in zip(sets, shares, strict=True)
    ]
    with TemporaryDirectory() as folder:
        combination = Combination(systems, Path(folder))
        utterances = (_utterance(key, *combination(lattices)) for key, lattices in _by_utterance(sets))
        return _write(out, utterances, combination.settings, references)


def _by_utterance(sets: Sequence[LatticeSet]) -> Iterator[tuple[str, dict[int, Lattice]]]:
    """Each utterance's lattices, by the number of their set. Only those that come out of turn wait in memory."""
    waiting: dict[str, dict[int, Lattice]] = {}
    readers = {number: lattices.determinized() for number, lattices in enumerate(sets)}
    has_shared = False
    while readers:
        for number in list(readers):
            if (entry := next(readers[number], None)) is None:
                del readers[number]
                continue
            key, lattice = entry
            waiting.setdefault(key, {})[number] = lattice
            if len(waiting[key]) == len(sets):
                has_shared = True
                yield key, waiting.pop(key)
    if not has_shared:
        raise InputError("no utterance is in all of these lattices. Combine those of one set.")
    if waiting:
        log.warning("%d utterance(s) are missing from some of the systems: %s", len(waiting), some_of(waiting))
    yield from waiting.items()


def _utterance(key: str, lattice: Lattice, words: list[TimedWord]) -> DecodedUtterance:
    return DecodedUtterance(key, words, True, None, {LATTICES: gzip.compress(lattice_entry(key, lattice), 1, mtime=0)})


def _check_is_new(out: Path, sets: Sequence[LatticeSet]) -> None:
    sources = {lattices.folder.resolve() for lattices in sets if lattices.folder}
    if out.resolve() in sources or (out / RECORD).exists() or (out / "lat.2.gz").exists():
        raise InputError(f"{out}: this folder has lattices that would be lost. Name a new one.")


def _write(
    out: Path, utterances: Iterator[DecodedUtterance], settings: LatticeSettings, references: Transcripts
) -> DecodeSummary:
    with merged_folder(out, replacing=OUTPUT_FILES, last=HYPOTHESES) as folder:
        write_settings(folder, settings)
        return write_decode_folder(folder, utterances, settings.weights, settings.frame_shift, references)
