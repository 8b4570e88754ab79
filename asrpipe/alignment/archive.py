"""A set's alignments as a Kaldi archive, and an account of the utterances that have none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrpipe.errors import some_of
from asrpipe.files import write_lines
from asrpipe.kaldi.ark import Location, write_scp
from asrpipe.kaldi.index import index_of, write_index
from asrpipe.kaldi.int_vectors import write_int_vector
from asrpipe.kaldi.tables import write_table
from asrpipe.progress import Progress

ABSENT = "there is no alignment"


class Written(NamedTuple):
    counts: np.ndarray  # by transition-id
    aligned: int
    failed: dict[str, list[str]]  # by reason

    @property
    def failures(self) -> int:
        return sum(map(len, self.failed.values()))


def describe_failures(failed: Mapping[str, list[str]]) -> str:
    return "; ".join(f"for {len(keys)}, {reason} ({some_of(keys)})" for reason, keys in failed.items())


def write_alignments(
    folder: Path, name: str, alignments: Iterable[tuple[str, np.ndarray | Exception]], total: int, transitions: int
) -> Written:
    """Write ali.NAME.ark with its scp and index, the lengths in frames.NAME, and the rest in failed.NAME."""
    ark, counts = folder / f"ali.{name}.ark", np.zeros(transitions, np.int64)
    locations, lengths, failed = {}, {}, defaultdict(list)
    with open(ark, "wb") as file, Progress(f"align {name}", total, "utt") as progress:
        for key, ids in alignments:
            if isinstance(ids, Exception):
                failed[str(ids)].append(key)
            else:
                locations[key], lengths[key] = Location(str(ark), write_int_vector(file, key, ids)), len(ids)
                np.add.at(counts, ids, 1)
            progress.advance()
    write_scp(ark.with_suffix(".scp"), locations)
    write_table(folder / f"frames.{name}", lengths)
    write_lines(folder / f"failed.{name}", (f"{key} {reason}" for reason, keys in failed.items() for key in keys))
    missing = [key for keys in failed.values() for key in keys]
    offsets, blanks = [location.offset for location in locations.values()], [0] * len(missing)
    write_index(index_of(ark), [*locations, *missing], offsets=offsets + blanks, lengths=[*lengths.values(), *blanks])
    return Written(counts, len(locations), failed)
