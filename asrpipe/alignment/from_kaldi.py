"""A user's Kaldi system: its HMMs, and its alignments checked against our features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.archive import ABSENT
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_lines
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON, read_align_lexicon
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.tables import read_symbols
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.kaldi.tree import read_tree
from asrpipe.lang.hmms import Hmms, without_position
from asrpipe.lang.lexicon import Lexicon
from asrpipe.lang.units import Units
from asrpipe.progress import log

RATE_SAMPLE = 200  # utterances


def read_hmms(folder: Path, graph: Path | None, units: Units) -> Hmms:
    """What the folder lacks is taken from the graph's: the phones' names and, without a lexicon, the words'."""
    model = read_transition_model(folder / "final.mdl")
    tables = [path / "phones.txt" for path in (folder, graph) if path and (path / "phones.txt").exists()]
    phones = read_symbols(tables[0]) if tables else {phone: str(phone) for phone in model.topology}
    if unnamed := model.topology.keys() - phones.keys():
        raise InputError(f"{tables[0]}: the model's phone {min(unnamed)} is not here. Use the model's own phones.txt.")
    entries = read_align_lexicon(graph) if graph else {}
    named_silence = (number for number, name in phones.items() if name.lower() == "sil")
    silence = entries[0][0][0] if entries.get(0) else next(named_silence, min(model.topology))
    if graph and entries and units.kind != "phone":
        words, lexicon = read_symbols(graph / "words.txt"), Lexicon()
        try:
            for word in sorted(entries.keys() - {0}):
                lexicon[words[word]] = {tuple(without_position(phones[p]) for p in said): 1.0 for said in entries[word]}
        except KeyError:
            raise InputError(
                f"{graph / ALIGN_LEXICON}: this graph is not for {folder}. Use the one made for it."
            ) from None
        units = Units.phones(lexicon)
    return Hmms(model, read_tree(folder / "tree") if (folder / "tree").exists() else None, phones, silence, units)


def at_their_rate(hmms: Hmms, folder: Path, files: Sequence[Path], frames: Mapping[str, int]) -> Hmms:
    """Refuses alignments that are for other utterances, or at a rate that their model does not explain."""
    ours = ((key, ids) for path in files for key, ids in read_int_vectors(path) if frames.get(key) and len(ids))
    if not (ratios := [frames[key] / len(ids) for key, ids in islice(ours, RATE_SAMPLE)]):
        theirs = [key for key, _ in islice(read_int_vectors(files[0]), 3)]
        raise InputError(
            f"{folder}: none of the {len(frames)} training utterances has an alignment here. Its ids are like "
            f"{some_of(theirs)}, and the set's like {some_of(list(frames)[:3])}. Use the data that was aligned."
        )
    ratio, stated = float(np.median(ratios)), folder / "frame_subsampling_factor"
    factor = max(1, round(ratio))
    explained = hmms.model.is_chain or (stated.exists() and [line for _, line in read_lines(stated)] == [str(factor)])
    if abs(ratio / factor - 1) > 0.1 or (factor > 1 and not explained):
        chain = " If they are a chain model's, add its frame_subsampling_factor file." if factor == 3 else ""
        raise InputError(
            f"{folder}: the alignments have another frame rate: the features have {ratio:.2f} frames for each of "
            f"theirs. Set features.frame_shift to that of the aligned features.{chain}"
        )
    if factor > 1:
        log.info("  the alignments have a label for every %d frames, as a chain model's do", factor)
    return replace(hmms, subsampling=factor)


def checked_alignments(
    hmms: Hmms, files: Sequence[Path], frames: Mapping[str, int], tolerance: int
) -> Iterator[tuple[str, np.ndarray | Unalignable]]:
    """For each utterance of `frames`, in any order. Other utterances' alignments are passed over."""
    waiting = dict(frames)
    for path in files:
        for key, ids in read_int_vectors(path):
            if key in waiting:
                yield key, _fitted(hmms, ids, -(-waiting.pop(key) // hmms.subsampling), tolerance)
    yield from ((key, Unalignable(ABSENT)) for key in waiting)


def _fitted(hmms: Hmms, ids: np.ndarray, frames: int, tolerance: int) -> np.ndarray | Unalignable:
    if abs(len(ids) - frames) > tolerance or not frames or not len(ids):
        return Unalignable(f"alignment and features differ by over {tolerance} frames (align.length_tolerance)")
    if not hmms.model.allows(ids):
        return Unalignable(
            f"the alignment is no path through the {len(hmms.model.pdfs) - 1} transition-ids of final.mdl: it is from "
            f"another tree, or holds pdf-ids (of which there are {hmms.model.num_pdfs})"
        )
    return ids[:frames]
