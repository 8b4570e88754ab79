"""Lattices as entries of a Kaldi archive: state-level, as latgen's with --determinize-lattice=false."""

import numpy as np

from asrpipe.decoding.lattice import Lattice
from asrpipe.kaldi.fst import file_header

_STATE_FIELDS, _ARC_FIELDS = 4, 5  # of four bytes each


def lattice_entry(key: str, lattice: Lattice) -> bytes:
    """An OpenFst vector FST whose weights are pairs of graph and unscaled acoustic cost."""
    edges, nodes = lattice.edges, len(lattice.finals)
    sources = edges["source"].astype(np.int64)
    counts = np.bincount(sources, minlength=nodes)
    body = np.zeros(_STATE_FIELDS * nodes + _ARC_FIELDS * len(edges), "<i4")
    costs = body.view("<f4")
    at_state = _STATE_FIELDS * np.arange(nodes) + _ARC_FIELDS * (np.cumsum(counts) - counts)
    costs[at_state], costs[at_state + 1] = lattice.finals, np.where(np.isfinite(lattice.finals), 0, np.inf)
    body[at_state + 2] = counts
    at_arc = _STATE_FIELDS * (sources + 1) + _ARC_FIELDS * np.arange(len(edges))
    body[at_arc], body[at_arc + 1], body[at_arc + 4] = edges["input"], edges["word"], edges["target"]
    costs[at_arc + 2], costs[at_arc + 3] = edges["graph"], edges["acoustic"]
    return b"".join([key.encode(), b" ", file_header(b"vector", b"lattice4", 0, nodes, len(edges)), body.data])
