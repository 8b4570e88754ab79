"""Importing a user's Kaldi system: its HMMs, and its alignments checked against our features."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.archive import NO_ALIGNMENT
from asrpipe.errors import InputError, some_of
from asrpipe.kaldi.chain import read_subsampling
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON, read_align_lexicon
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.tables import read_symbols
from asrpipe.kaldi.transition_model import TransitionModel, read_transition_model
from asrpipe.kaldi.tree import read_tree
from asrpipe.lang.hmms import Hmms, without_position
from asrpipe.lang.lexicon import Lexicon
from asrpipe.lang.units import Units
from asrpipe.progress import log

RATE_UTTERANCES = 200  # the alignments from which their frame rate is estimated
RATE_TOLERANCE = 0.1  # how far that estimate may be from a whole subsampling factor, as a share of it
CHAIN_SUBSAMPLING = 3

_SILENCE_WORD = 0  # in align_lexicon.int, the pronunciation of word 0 is the optional silence

AlignLexicon = Mapping[int, list[list[int]]]
"""The pronunciations of each word id, as phone ids."""


def read_hmms(folder: Path, graph: Path | None, units: Units) -> Hmms:
    """Read the HMMs in a Kaldi folder such as exp/tri3_ali.

    The graph folder supplies what is missing: the names of the phones and, unless `units` has one, the lexicon.
    """
    model = read_transition_model(folder / "final.mdl")
    phones = _read_phone_names(model, folder, graph)
    align_lexicon = read_align_lexicon(graph) if graph else {}
    silence = _silence_phone(model, phones, align_lexicon)
    if graph and align_lexicon and units.kind != "phone":
        words = read_symbols(graph / "words.txt")
        try:
            lexicon = _to_lexicon(align_lexicon, words, phones)
        except KeyError:
            raise InputError(
                f"{graph / ALIGN_LEXICON}: this graph is not for {folder}. Use the one made for it."
            ) from None
        units = Units.phones(lexicon)
    tree = read_tree(folder / "tree") if (folder / "tree").exists() else None
    return Hmms(model, tree, phones, silence, units)


def _read_phone_names(model: TransitionModel, folder: Path, graph: Path | None) -> dict[int, str]:
    """Read the folder's phones.txt, or else the graph's. Without either, phones are named by their ids."""
    table = folder / "phones.txt"
    if graph and not table.exists():
        table = graph / "phones.txt"
    if not table.exists():
        return {phone: str(phone) for phone in model.topology}
    names = read_symbols(table)
    if unnamed := model.topology.keys() - names.keys():
        raise InputError(f"{table}: the model's phone {min(unnamed)} is not here. Use the model's own phones.txt.")
    return names


def _silence_phone(model: TransitionModel, phones: dict[int, str], align_lexicon: AlignLexicon) -> int:
    """Return the graph's optional silence, or else the phone named "sil", or else the model's first phone."""
    if pronunciations := align_lexicon.get(_SILENCE_WORD):
        return pronunciations[0][0]
    for phone, name in phones.items():
        if name.lower() == "sil":
            return phone
    return min(model.topology)


def _to_lexicon(align_lexicon: AlignLexicon, words: dict[int, str], phones: dict[int, str]) -> Lexicon:
    """Replace ids with names, without position marks. An id that has no name raises KeyError."""
    lexicon: Lexicon = {}
    for word in sorted(align_lexicon.keys() - {_SILENCE_WORD}):
        lexicon[words[word]] = {
            tuple(without_position(phones[phone]) for phone in pronunciation): 1.0
            for pronunciation in align_lexicon[word]
        }
    return lexicon


def with_alignment_subsampling(hmms: Hmms, folder: Path, files: Sequence[Path], frames: Mapping[str, int]) -> Hmms:
    """Return the HMMs with the subsampling factor of the alignments in `files`.

    `frames` has the number of feature frames of each training utterance. Alignments are refused if they are for other
    utterances, or at a frame rate that their model does not explain.
    """
    ratios = list(islice(_length_ratios(files, frames), RATE_UTTERANCES))
    if not ratios:
        aligned_keys = [key for key, _ in islice(read_int_vectors(files[0]), 3)]
        raise InputError(
            f"{folder}: none of the {len(frames)} training utterances has an alignment here. Its ids are like "
            f"{some_of(aligned_keys)}, and the set's like {some_of(list(frames)[:3])}. Use the data that was aligned."
        )
    ratio = float(np.median(ratios))
    factor = max(1, round(ratio))
    may_subsample = hmms.model.is_chain or read_subsampling(folder) == factor
    if abs(ratio / factor - 1) > RATE_TOLERANCE or (factor > 1 and not may_subsample):
        hint = ""
        if factor == CHAIN_SUBSAMPLING:
            hint = " If they are a chain model's, add its frame_subsampling_factor file."
        raise InputError(
            f"{folder}: the alignments have another frame rate: the features have {ratio:.2f} frames for each of "
            f"theirs. Set features.frame_shift to that of the aligned features.{hint}"
        )
    if factor > 1:
        log.info("  the alignments have a label for every %d frames, as a chain model's do", factor)
    return replace(hmms, subsampling=factor)


def _length_ratios(files: Sequence[Path], frames: Mapping[str, int]) -> Iterator[float]:
    """Yield the feature frames per alignment frame of each utterance that has both."""
    for path in files:
        for key, alignment in read_int_vectors(path):
            if frames.get(key) and len(alignment):
                yield frames[key] / len(alignment)


def checked_alignments(
    hmms: Hmms, files: Sequence[Path], frames: Mapping[str, int], tolerance: int
) -> Iterator[tuple[str, np.ndarray | Unalignable]]:
    """Yield each utterance of `frames`, in any order, with its alignment or the reason why it has no usable one.

    The alignments of other utterances are skipped.
    """
    pending = dict(frames)
    for path in files:
        for key, alignment in read_int_vectors(path):
            if key in pending:
                expected_length = math.ceil(pending.pop(key) / hmms.subsampling)
                yield key, _check_and_trim(hmms.model, alignment, expected_length, tolerance)
    for key in pending:
        yield key, Unalignable(NO_ALIGNMENT)


def _check_and_trim(
    model: TransitionModel, alignment: np.ndarray, expected_length: int, tolerance: int
) -> np.ndarray | Unalignable:
    if abs(len(alignment) - expected_length) > tolerance or not expected_length or not len(alignment):
        return Unalignable(f"alignment and features differ by over {tolerance} frames (align.length_tolerance)")
    if not model.is_valid_alignment(alignment):
        return Unalignable(
            f"the alignment is no path through the {len(model.pdfs) - 1} transition-ids of final.mdl: it is from "
            f"another tree, or holds pdf-ids (of which there are {model.num_pdfs})"
        )
    return alignment[:expected_length]
