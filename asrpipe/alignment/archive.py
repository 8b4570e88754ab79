"""Writing a set's alignments as a Kaldi archive, with a list of the utterances that have none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import some_of
from asrpipe.files import write_lines
from asrpipe.kaldi.ark import Location, write_scp
from asrpipe.kaldi.index import index_path, write_index
from asrpipe.kaldi.int_vectors import write_int_vector
from asrpipe.kaldi.tables import write_table
from asrpipe.progress import Progress

NO_ALIGNMENT = "there is no alignment"  # the reason for an utterance that Kaldi's archives lack


class AlignmentSummary(NamedTuple):
    """The totals of one set's alignments, and the utterances that failed."""

    counts: np.ndarray  # the frames of each transition-id
    aligned: int  # utterances
    failed: dict[str, list[str]]  # the utterance ids for each reason

    @property
    def failures(self) -> int:
        return sum(len(keys) for keys in self.failed.values())


def describe_failures(failed: Mapping[str, list[str]]) -> str:
    """Return a clause for a message: each reason, with its number of utterances and a few of their ids."""
    return "; ".join(f"for {len(keys)}, {reason} ({some_of(keys)})" for reason, keys in failed.items())


def write_alignments(
    folder: Path,
    name: str,
    alignments: Iterable[tuple[str, np.ndarray | Exception]],
    num_utterances: int,
    num_transition_ids: int,
) -> AlignmentSummary:
    """Write ali.NAME.ark with its scp and index, and the lengths in frames.NAME.

    An utterance that comes with an exception in place of transition-ids is listed in failed.NAME, with the reason.
    """
    ark = folder / f"ali.{name}.ark"
    counts = np.zeros(num_transition_ids, np.int64)
    locations: dict[str, Location] = {}
    lengths: dict[str, int] = {}
    failed: dict[str, list[str]] = defaultdict(list)
    with open(ark, "wb") as file, Progress(f"align {name}", num_utterances, "utt") as progress:
        for key, alignment in alignments:
            if isinstance(alignment, Exception):
                failed[str(alignment)].append(key)
            else:
                offset = write_int_vector(file, key, alignment)
                locations[key] = Location(str(ark), offset)
                lengths[key] = len(alignment)
                np.add.at(counts, alignment, 1)
            progress.advance()
    write_scp(ark.with_suffix(".scp"), locations)
    write_table(folder / f"frames.{name}", lengths)
    write_lines(folder / f"failed.{name}", (f"{key} {reason}" for reason, keys in failed.items() for key in keys))

    # The index lists the failed utterances too, with an offset and a length of 0.
    failed_keys = [key for keys in failed.values() for key in keys]
    zeros = [0] * len(failed_keys)
    offsets = [location.offset for location in locations.values()]
    write_index(
        index_path(ark), [*locations, *failed_keys], offsets=offsets + zeros, lengths=[*lengths.values(), *zeros]
    )
    return AlignmentSummary(counts, len(locations), failed)
