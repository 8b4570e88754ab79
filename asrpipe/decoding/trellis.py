"""The record that the graph search leaves, and its pruning to the lattice beam.

A token's or link's excess is how much more the best path through it costs than the best path of all. Kaldi calls it
the extra cost.
"""

from typing import NamedTuple

import numpy as np

from asrpipe.jit import as_int, inner_kernel, kernel

# Costs are relative to the best token of the frame before. A link's cost is that of reaching its target through it.
TOKEN = np.dtype([("state", "<u4"), ("cost", "<f4")])
LINK = np.dtype([("source", "<u4"), ("target", "<u4"), ("arc", "<u4"), ("cost", "<f4")])
FRAME = np.dtype([("first_token", "<i8"), ("first_link", "<i8"), ("first_epsilon_link", "<i8")])

COST_TOLERANCE = 1e-4  # costs that are this close may differ by rounding alone


class Trellis(NamedTuple):
    """A token for each graph state that was reached on each frame, and the links between those tokens.

    Frame t has the tokens after t frames of audio, the links into them, and then the epsilon links among them.
    The entry of `frames` after the last frame marks where the tokens and links end.
    """

    tokens: np.ndarray  # TOKEN
    links: np.ndarray  # LINK
    frames: np.ndarray  # FRAME


@kernel
def best_arcs(trellis: Trellis, last_frame: int) -> np.ndarray:
    """The graph's arcs on the path to the best token of `last_frame`, in order."""
    tokens, links, frames = trellis
    token = frames[last_frame].first_token
    for other in range(token, frames[last_frame + 1].first_token):
        if tokens[other].cost < tokens[token].cost:
            token = other

    # The best link into a token comes before the best link out of it, so one backward scan meets the whole path.
    arcs = []
    for index in range(frames[last_frame + 1].first_link - 1, -1, -1):
        link = links[np.uint64(index)]
        if link.target == token and link.cost <= tokens[token].cost + COST_TOLERANCE:
            arcs.append(link.arc)
            token = as_int(link.source)
    return np.array(arcs[::-1])


@kernel
def prune(trellis: Trellis, last_frame: int, last_excess: np.ndarray, beam: float) -> None:
    """Keep what lies on a path within `beam` of the best, and close the gaps, in place.

    `last_excess` has the excess of ending in each token of `last_frame`.
    """
    frames = trellis.frames
    excess = np.full(frames[last_frame + 1].first_token, np.inf, np.float32)
    excess[frames[last_frame].first_token :] = last_excess
    keep_link = np.zeros(frames[last_frame + 1].first_link, np.bool_)
    for t in range(last_frame, -1, -1):
        frame = frames[t]
        # Epsilon links are in no order, so they are visited until nothing changes.
        while _propagate_excess(trellis, frame.first_epsilon_link, frames[t + 1].first_link, excess, keep_link, beam):
            pass
        _propagate_excess(trellis, frame.first_link, frame.first_epsilon_link, excess, keep_link, beam)
    _compact(trellis, last_frame, excess, beam, keep_link)


@inner_kernel
def _propagate_excess(
    trellis: Trellis, start: int, end: int, excess: np.ndarray, keep_link: np.ndarray, beam: float
) -> bool:
    """Pass the excess back over links[start:end], and mark those within the beam. Returns whether any excess fell."""
    tokens = trellis.tokens
    links = trellis.links
    limit = beam + COST_TOLERANCE
    changed = False
    for index in range(end - 1, start - 1, -1):
        link = links[np.uint64(index)]
        if excess[link.target] <= limit:
            link_excess = excess[link.target] + (link.cost - tokens[link.target].cost)
            if link_excess <= limit:
                keep_link[index] = True
                if link_excess < excess[link.source]:
                    excess[link.source] = link_excess
                    changed = True
    return changed


@kernel
def _compact(trellis: Trellis, last_frame: int, excess: np.ndarray, beam: float, keep_link: np.ndarray) -> None:
    """Move the surviving tokens and links to the front of their arrays."""
    tokens, links, frames = trellis
    new_index = excess.view(np.uint32)  # a token's excess is not needed once it has its new index
    token_count = 0
    link_count = 0
    for t in range(last_frame + 1):
        old_first_token = frames[t].first_token
        old_first_link = frames[t].first_link
        old_first_epsilon = frames[t].first_epsilon_link

        frames[t].first_token = token_count
        for token in range(old_first_token, frames[t + 1].first_token):
            if excess[np.uint64(token)] <= beam + COST_TOLERANCE:
                tokens[token_count] = tokens[token]
                new_index[token] = token_count
                token_count += 1

        frames[t].first_link = link_count
        link_count = _move_links(links, old_first_link, old_first_epsilon, link_count, keep_link, new_index)
        frames[t].first_epsilon_link = link_count
        link_count = _move_links(links, old_first_epsilon, frames[t + 1].first_link, link_count, keep_link, new_index)
    frames[last_frame + 1].first_token = token_count
    frames[last_frame + 1].first_link = link_count


@inner_kernel
def _move_links(
    links: np.ndarray, start: int, end: int, link_count: int, keep_link: np.ndarray, new_index: np.ndarray
) -> int:
    """Append the kept ones of links[start:end] to links[:link_count], renumbered. Returns the new count."""
    for index in range(start, end):
        if keep_link[np.uint64(index)]:
            links[link_count] = links[index]
            link = links[link_count]
            link.source = new_index[link.source]
            link.target = new_index[link.target]
            link_count += 1
    return link_count
