"""Replacing the words of a lattice, as text normalisation does: by another word, by several, or by none."""

from collections.abc import Mapping, Sequence

import numpy as np

from asrpipe.decoding.lattice import Lattice


def relabel(lattice: Lattice, replacements: Mapping[int, Sequence[int]]) -> Lattice:
    """Replace each word of the lattice by a sequence of words. An edge with several becomes a chain of edges."""
    word_ids, word_of_edge = np.unique(lattice.edges["word"], return_inverse=True)
    # An edge without a word keeps the label 0, and so does one whose word is removed.
    sequences = [(replacements[word] if word else None) or [0] for word in word_ids.tolist()]
    edges = lattice.edges.copy()
    edges["word"] = np.array([sequence[0] for sequence in sequences], np.int32)[word_of_edge]
    extra_nodes = np.array([len(sequence) - 1 for sequence in sequences], np.int64)[word_of_edge]
    if not extra_nodes.any():
        return lattice._replace(edges=edges)

    # The nodes inside a chain come right after its source, so every edge still leads to a higher node.
    nodes_after = np.bincount(edges["source"], extra_nodes, len(lattice.finals)).astype(np.int64)
    new_number = np.arange(len(lattice.finals)) + np.cumsum(nodes_after) - nodes_after
    first_inner_node = edges["source"] + 1 + np.cumsum(extra_nodes) - extra_nodes
    edges["source"] = new_number[edges["source"]]
    edges["target"] = new_number[edges["target"]]
    chain_edges = []
    for index in np.flatnonzero(extra_nodes):
        later_words = sequences[word_of_edge[index]][1:]
        nodes = [*range(first_inner_node[index], first_inner_node[index] + len(later_words)), edges["target"][index]]
        edges["target"][index] = nodes[0]
        chain_edges += [(nodes[step], nodes[step + 1], 0, word, 0, 0) for step, word in enumerate(later_words)]
    edges = np.concatenate([edges, np.array(chain_edges, edges.dtype)])
    frames = np.repeat(lattice.frames, nodes_after + 1)
    finals = np.full(len(frames), np.inf, lattice.finals.dtype)
    finals[new_number] = lattice.finals
    return Lattice(edges[np.argsort(edges["source"], kind="stable")], finals, frames, lattice.complete)
