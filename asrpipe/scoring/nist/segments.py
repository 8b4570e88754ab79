"""Giving each word of a CTM file to a segment of the STM file, and aligning the two."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import InputError, some_of
from asrpipe.progress import Progress, log
from asrpipe.scoring.edits import Edit
from asrpipe.scoring.nist.files import CtmWord, Side, StmSegment, read_ctm, read_stm
from asrpipe.scoring.nist.glm import Glm
from asrpipe.scoring.nist.network import Spell, Token, align_networks, network_of


class AlignedSegment(NamedTuple):
    """One scored segment. Each edit has its hypothesis word's confidence, if that has one."""

    key: str
    speaker: str
    edits: list[Edit]
    confidences: list[float | None]
    has_hypothesis: bool  # whether the CTM has any word for its recording and channel


def align_files(
    stm: Path, ctm: Path, glm: Path | None, spell: Spell, ignores_case: bool = True, mode: str = "all"
) -> list[AlignedSegment]:
    """`mode` says what becomes of a recording without any word in the CTM, as for compute-wer."""
    references = read_stm(stm, Glm(glm, ("stm", "ref"), ignores_case) if glm else None)
    hypotheses = read_ctm(ctm, Glm(glm, ("ctm", "hyp"), ignores_case) if glm else None)
    _check_sides(list(references), list(hypotheses), ctm, mode)
    sides = sorted(side for side in references if mode == "all" or side in hypotheses)
    aligned = []
    with Progress("score", len(sides), "recording") as progress:
        for side in sides:
            pairs = _with_their_words(references[side], hypotheses.get(side, []))
            for number, ((line, said), heard) in enumerate(pairs, 1):
                if said is not None:
                    edits = align_networks(network_of(said, spell), network_of(heard, spell), line.place)
                    key = f"{line.recording}-{line.channel}-{number:04d}"
                    confidences = [confidence for _, confidence in edits]
                    aligned.append(
                        AlignedSegment(key, line.speaker, [edit for edit, _ in edits], confidences, side in hypotheses)
                    )
            progress.advance()
    if not any(edit.reference for segment in aligned for edit in segment.edits):
        raise InputError(f"{stm}: the references have no words, so there is no error rate. Give the transcripts.")
    return aligned


def _with_their_words(
    segments: Sequence[StmSegment], words: Sequence[CtmWord]
) -> Iterator[tuple[StmSegment, list[Token]]]:
    """A segment takes the words up to its end, those of the gap before it too. The last one takes all the rest."""
    taken = 0
    for segment in segments:
        end = np.inf if segment is segments[-1] else float(np.float32(segment.line.end))  # as sclite holds it
        tokens = []
        while taken < len(words) and words[taken].middle < end:
            tokens += words[taken].tokens
            taken += 1
        yield segment, tokens


def _check_sides(said: list[Side], heard: list[Side], ctm: Path, mode: str) -> None:
    missing, extra = (
        [str(side) for side in sorted(set(first) - set(second))] for first, second in ((said, heard), (heard, said))
    )
    if extra and len(extra) == len(heard) and said:
        raise InputError(
            f"{ctm}: none of its recordings is in the STM. It has {some_of(extra, 2)}, and the STM has "
            f"{some_of(missing, 2)}. Give a CTM by recording, such as a decode folder's recordings.ctm."
        )
    if extra:
        log.warning("%d recording(s) of %s are not in the STM, and are not scored: %s", len(extra), ctm, some_of(extra))
    if missing and mode == "strict":
        raise InputError(f"{ctm}: there is no word for {some_of(missing)}. Decode them, or use --mode all.")
    if missing:
        consequence = "count as deletions" if mode == "all" else "are left out"
        log.warning("%d recording(s) have no word in %s, and %s: %s", len(missing), ctm, consequence, some_of(missing))
