"""A recording of any length as pieces of utterance size, cut where it is quietest."""

from collections.abc import Iterable, Iterator

import numpy as np

LONGEST_PIECE = 20.0  # seconds
PAUSE = 0.25  # the stretch whose energy tells a pause from a stop inside a word


def cut_at_pauses(blocks: Iterable[np.ndarray], rate: int) -> Iterator[np.ndarray]:
    longest, width = int(LONGEST_PIECE * rate), int(PAUSE * rate)
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > longest + rate:  # so that the last piece is not a sliver
            energy = np.cumsum(np.diff(held[longest // 3 : longest]) ** 2, dtype=np.float64)  # a hum is not speech
            cut = longest // 3 + int(np.argmin(energy[width:] - energy[:-width])) + width // 2
            yield held[:cut]
            held = held[cut:]
    yield held
