"""The graph search, which turns one utterance's scores into a lattice."""

from typing import NamedTuple

import numpy as np

from asrpipe.decoding.graph import Graph
from asrpipe.decoding.lattice_builder import lattice_from_trellis
from asrpipe.decoding.scores import GrowingMatrix, check_scores
from asrpipe.decoding.token_passing import SearchOptions, advance
from asrpipe.decoding.trellis import FRAME, LINK, TOKEN, Trellis, best_arcs, prune
from asrpipe.errors import InputError
from asrpipe.lattices.lattice import Lattice

INITIAL_CAPACITY = 1 << 20  # tokens and links; the trellis is pruned whenever it fills up
GROW_AT_SHARE = 0.25  # the capacity doubles when at least this share of the links survives pruning


class SearchOutcome(NamedTuple):
    """A state-level lattice. Unless it is `complete`, no path reached a final state, and all are partial."""

    lattice: Lattice
    complete: bool


class GraphSearch:
    """A beam search over one graph, with the memory for one utterance at a time. Any number of them can share a graph.

    Call it with an utterance's scores. Or `begin`, then `accept` the scores as they come, and then `finish`.
    """

    def __init__(self, graph: Graph, capacity: int = INITIAL_CAPACITY) -> None:
        self.graph = graph
        self._token_of_state = np.zeros(len(graph.fst.states), np.uint32)
        self._tokens = np.empty(capacity, TOKEN)
        self._links = np.empty(capacity, LINK)
        self.begin(SearchOptions())

    def __call__(self, scores: np.ndarray, options: SearchOptions) -> SearchOutcome:
        """Search [frames, columns] of scores, higher being better. A lattice beam of 0 keeps only the best path."""
        self.begin(options)
        self.accept(scores)
        return self.finish()

    def begin(self, options: SearchOptions) -> None:
        self._options = options
        self._scores = GrowingMatrix()
        self._frames = np.zeros(2, FRAME)  # the frame before any audio, and the end marker
        self._frames_done = 0  # one more than the scores have, unless every path died

    def accept(self, scores: np.ndarray) -> None:
        """Carry the search on through the next frames."""
        self._scores.append(self._checked(scores))
        self._frames = np.concatenate([self._frames, np.zeros(len(scores), FRAME)])
        self._pass_tokens()

    def words_so_far(self) -> list[int]:
        """The word ids on the best path to the newest frame, whether or not a sentence can end there."""
        if not self._frames_done:
            return []
        words = self.graph.fst.arcs["output"][best_arcs(self._trellis, self._frames_done - 1)]
        return words[words > 0].tolist()

    def finish(self) -> SearchOutcome:
        self._pass_tokens()  # an utterance without scores still has its first frame
        trellis, scores, frames_done, options = self._trellis, self._scores.rows, self._frames_done, self._options
        self.begin(options)  # so that an idle search does not hold on to the scores

        last_tokens = _tokens_of_frame(trellis, frames_done - 1)
        final_weights = self.graph.fst.states["final"][last_tokens["state"]]
        final_costs = last_tokens["cost"] + np.float32(options.graph_scale) * final_weights
        complete = frames_done > len(scores) and bool(np.isfinite(final_costs).any())
        if not complete:
            final_costs = last_tokens["cost"]

        prune(trellis, frames_done - 1, final_costs - final_costs.min(), options.lattice_beam)
        trellis = trellis._replace(frames=trellis.frames[: frames_done + 1])
        return SearchOutcome(lattice_from_trellis(trellis, self.graph, scores, complete), complete)

    @property
    def _trellis(self) -> Trellis:
        return Trellis(self._tokens, self._links, self._frames)

    def _checked(self, scores: np.ndarray) -> np.ndarray:
        """The scores as the kernels take them, if they fit the graph."""
        if len(scores) and scores.shape[1] < self.graph.width:
            raise InputError(
                f"the scores have {scores.shape[1]} columns, but {self.graph.path} reads {self.graph.width}. "
                "Use the graph that was made for these scores; for a Kaldi HCLG, add --model final.mdl."
            )
        check_scores(scores)
        return np.require(scores, np.float32, ["C", "W"])

    def _pass_tokens(self) -> None:
        """Fill the trellis as far as there are scores."""
        fst, columns, scores = self.graph.fst, self.graph.columns, self._scores.rows
        while True:
            self._frames_done, is_full = advance(
                fst, columns, scores, self._options, self._trellis, self._token_of_state, self._frames_done
            )
            if not is_full:
                return
            self._make_room(self._trellis, self._frames_done, self._options.lattice_beam)

    def _make_room(self, trellis: Trellis, frames_done: int, lattice_beam: float) -> None:
        """Prune, and grow if that frees too little. So memory follows the size of the lattice, not of the search."""
        links_before = trellis.frames[frames_done]["first_link"]
        if frames_done:
            # Any token of the newest frame may yet lie on the best path.
            no_excess = np.zeros(len(_tokens_of_frame(trellis, frames_done - 1)), np.float32)
            prune(trellis, frames_done - 1, no_excess, lattice_beam)
        links_after = trellis.frames[frames_done]["first_link"]
        if links_after >= GROW_AT_SHARE * links_before:
            self._tokens = _doubled(self._tokens)
            self._links = _doubled(self._links)


def _tokens_of_frame(trellis: Trellis, t: int) -> np.ndarray:
    first_token = trellis.frames["first_token"]
    return trellis.tokens[first_token[t] : first_token[t + 1]]


def _doubled(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array, np.empty_like(array)])
