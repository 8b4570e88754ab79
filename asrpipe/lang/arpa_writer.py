"""Writing ARPA files. The lines are made by a kernel, since there may be tens of millions."""

from pathlib import Path

import numpy as np

from asrpipe.files.compression import atomic_compressed_file
from asrpipe.jit import inner_kernel, kernel
from asrpipe.lang.arpa import LN_10
from asrpipe.lang.ngram import ROOT, NgramModel

_LOG_ZERO = -99.0  # the usual stand-in for -inf
_DECIMALS = 6
_NUMBER_BYTES = 24
_BLOCK_BYTES = 1 << 22
_TAB, _NEWLINE, _SPACE, _MINUS, _POINT, _ZERO = b"\t\n -.0"


def write_arpa(path: Path, model: NgramModel) -> None:
    """The file is compressed if its name ends in .gz, .bz2 or .xz."""
    spellings = [word.encode() for word in model.words]
    letters = np.frombuffer(b"".join(spellings), np.uint8)
    word_starts = np.cumsum([0, *map(len, spellings)])
    longest_line = model.order * (max(map(len, spellings)) + 1) + 2 * _NUMBER_BYTES
    block = np.empty(_BLOCK_BYTES + longest_line, np.uint8)
    parents = model.parents()
    with atomic_compressed_file(path) as file:
        counts = "".join(f"ngram {order}={size}\n" for order, size in enumerate(model.sizes, 1))
        file.write(f"\\data\\\n{counts}".encode())
        for order, nodes in enumerate(model.orders, 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            node = nodes.start
            while node < nodes.stop:
                node, size = _fill_block(block, model.nodes, parents, node, nodes.stop, letters, word_starts)
                file.write(block[:size].tobytes())
        file.write(b"\n\\end\\\n")


@kernel
def _fill_block(
    block: np.ndarray,
    nodes: np.ndarray,
    parents: np.ndarray,
    node: int,
    end_node: int,
    letters: np.ndarray,
    word_starts: np.ndarray,
) -> tuple[int, int]:
    """Write the lines of the nodes from `node` on. Return the first that found no room, and the bytes written."""
    size = 0
    words = [0]
    while node < end_node and size < _BLOCK_BYTES:
        size = _write_logarithm(block, size, nodes[node].log_prob)
        ancestor = node
        words.clear()
        while ancestor != ROOT:
            words.append(nodes[ancestor].word)
            ancestor = parents[ancestor]
        for position in range(len(words)):
            word = words[-1 - position]
            block[size] = _SPACE if position else _TAB
            size += 1
            for letter in range(word_starts[word], word_starts[word + 1]):
                block[size] = letters[letter]
                size += 1
        if nodes[node].backoff:
            block[size] = _TAB
            size = _write_logarithm(block, size + 1, nodes[node].backoff)
        block[size] = _NEWLINE
        size += 1
        node += 1
    return node, size


@inner_kernel
def _write_logarithm(block: np.ndarray, size: int, natural_log: float) -> int:
    """Append it to base 10, and return the new size."""
    value = round(max(natural_log / LN_10, _LOG_ZERO) * 10**_DECIMALS)
    if value < 0:
        block[size] = _MINUS
        size += 1
        value = -value
    digits = _DECIMALS + 1
    while value >= 10**digits:
        digits += 1
    for place in range(digits + 1):  # from the right
        if place == _DECIMALS:
            block[size + digits - place] = _POINT
        else:
            block[size + digits - place] = _ZERO + value % 10
            value //= 10
    return size + digits + 1
