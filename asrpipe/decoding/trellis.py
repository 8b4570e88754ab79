"""What the search leaves behind it: a token for each state reached on each frame, and the links between tokens."""

from typing import NamedTuple

import numpy as np

from asrpipe.jit import inner_kernel, kernel

TOKEN = np.dtype([("state", "<u4"), ("cost", "<f4")])  # costs are relative to the best token of the frame before
LINK = np.dtype([("source", "<u4"), ("target", "<u4"), ("arc", "<u4"), ("cost", "<f4")])  # the cost on arrival
FRAME = np.dtype([("tokens", "<i8"), ("links", "<i8"), ("epsilon_links", "<i8")])  # where each part begins

ROUNDING = 1e-4


class Trellis(NamedTuple):
    """Frame t has the tokens after t frames of audio, the links into them, and then the links among them.

    The entry of `frames` after the last frame marks the ends.
    """

    tokens: np.ndarray
    links: np.ndarray
    frames: np.ndarray


@kernel
def prune(trellis: Trellis, last: int, last_excess: np.ndarray, beam: float) -> None:
    """Keep what lies on a path within `beam` of the best, and close the gaps.

    `last_excess` tells how much worse than the best it is to end in each token of frame `last`.
    """
    excess = np.full(trellis.frames[last + 1].tokens, np.inf, np.float32)
    excess[trellis.frames[last].tokens :] = last_excess
    kept = np.zeros(trellis.frames[last + 1].links, np.bool_)
    for t in range(last, -1, -1):
        frame = trellis.frames[t]
        # Links within a frame are in no order, so they are passed until nothing changes.
        while _pass_back(trellis, frame.epsilon_links, trellis.frames[t + 1].links, excess, kept, beam):
            pass
        _pass_back(trellis, frame.links, frame.epsilon_links, excess, kept, beam)
    _compact(trellis, last, excess, beam, kept)


@inner_kernel
def _pass_back(trellis: Trellis, start: int, end: int, excess: np.ndarray, kept: np.ndarray, beam: float) -> bool:
    tokens, links = trellis.tokens, trellis.links
    limit = beam + ROUNDING
    changed = False
    for index in range(end - 1, start - 1, -1):
        link = links[np.uint64(index)]
        if excess[link.target] <= limit:
            through = excess[link.target] + (link.cost - tokens[link.target].cost)
            if through <= limit:
                kept[index] = True
                if through < excess[link.source]:
                    excess[link.source] = through
                    changed = True
    return changed


@kernel
def _compact(trellis: Trellis, last: int, excess: np.ndarray, beam: float, kept: np.ndarray) -> None:
    tokens, links, frames = trellis
    renumbered = excess.view(np.uint32)  # a token's excess is not needed once it has its new number
    token_count = link_count = 0
    for t in range(last + 1):
        first_token, first_link, first_epsilon = frames[t].tokens, frames[t].links, frames[t].epsilon_links
        frames[t].tokens, frames[t].links = token_count, link_count
        for token in range(first_token, frames[t + 1].tokens):
            if excess[np.uint64(token)] <= beam + ROUNDING:
                tokens[token_count] = tokens[token]
                renumbered[token] = token_count
                token_count += 1
        link_count = _move_links(links, first_link, first_epsilon, link_count, kept, renumbered)
        frames[t].epsilon_links = link_count
        link_count = _move_links(links, first_epsilon, frames[t + 1].links, link_count, kept, renumbered)
    frames[last + 1].tokens, frames[last + 1].links = token_count, link_count


@inner_kernel
def _move_links(links: np.ndarray, start: int, end: int, count: int, kept: np.ndarray, renumbered: np.ndarray) -> int:
    for index in range(start, end):
        if kept[np.uint64(index)]:
            links[count] = links[index]
            link = links[count]
            link.source, link.target = renumbered[link.source], renumbered[link.target]
            count += 1
    return count
