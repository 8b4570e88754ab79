"""Lattices as entries of a Kaldi archive. They are state-level, like latgen's with --determinize-lattice=false."""

import numpy as np

from asrpipe.decoding.lattice import Lattice
from asrpipe.kaldi.fst import file_header

# In the file each state is followed by its arcs. Both are counted here in fields of four bytes.
_STATE_FIELDS = 4  # final graph cost, final acoustic cost, and the number of arcs, which takes two fields
_ARC_FIELDS = 5  # input label, word, graph cost, acoustic cost, target state


def lattice_entry(key: str, lattice: Lattice) -> bytes:
    """The key, then an OpenFst vector FST whose weights are pairs of graph cost and unscaled acoustic cost."""
    edges = lattice.edges
    state_count = len(lattice.finals)
    sources = edges["source"].astype(np.int64)
    arc_counts = np.bincount(sources, minlength=state_count)
    arcs_before = np.cumsum(arc_counts) - arc_counts

    integers = np.zeros(_STATE_FIELDS * state_count + _ARC_FIELDS * len(edges), "<i4")
    floats = integers.view("<f4")

    state_offsets = _STATE_FIELDS * np.arange(state_count) + _ARC_FIELDS * arcs_before
    floats[state_offsets] = lattice.finals
    floats[state_offsets + 1] = np.where(np.isfinite(lattice.finals), 0, np.inf)
    integers[state_offsets + 2] = arc_counts

    arc_offsets = _STATE_FIELDS * (sources + 1) + _ARC_FIELDS * np.arange(len(edges))
    integers[arc_offsets] = edges["input"]
    integers[arc_offsets + 1] = edges["word"]
    floats[arc_offsets + 2] = edges["graph"]
    floats[arc_offsets + 3] = edges["acoustic"]
    integers[arc_offsets + 4] = edges["target"]

    header = file_header(b"vector", b"lattice4", 0, state_count, len(edges))
    return b"".join([key.encode(), b" ", header, integers.data])
