"""The graph search: one utterance's scores in, a lattice out."""

import numpy as np

from asrpipe.decoding.graph import Graph
from asrpipe.decoding.lattice import Lattice, lattice_from_trellis
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.token_passing import SearchOptions, advance
from asrpipe.decoding.trellis import FRAME, LINK, TOKEN, Trellis, prune
from asrpipe.errors import InputError

FIRST_CAPACITY = 1 << 20  # tokens and links; the trellis is pruned whenever it fills up


class GraphSearch:
    """Holds the working memory of one thread. Any number of them can share a graph."""

    def __init__(self, graph: Graph, capacity: int = FIRST_CAPACITY) -> None:
        self.graph = graph
        self._slots = np.zeros(len(graph.fst.states), np.uint32)
        self._tokens, self._links = np.empty(capacity, TOKEN), np.empty(capacity, LINK)

    def __call__(self, scores: np.ndarray, options: SearchOptions) -> Lattice:
        """`scores` is [frames, columns], higher is better. With a lattice beam of 0, only the best path is kept."""
        scores = self._checked(scores)
        fst, columns = self.graph.fst, self.graph.columns
        trellis = Trellis(self._tokens, self._links, np.zeros(len(scores) + 2, FRAME))
        done, full = advance(fst, columns, scores, options, trellis, self._slots, 0)
        while full:
            trellis = self._make_room(trellis, done, options.lattice_beam)
            done, full = advance(fst, columns, scores, options, trellis, self._slots, done)
        last = trellis.tokens[trellis.frames["tokens"][done - 1] : trellis.frames["tokens"][done]]
        ending = last["cost"] + np.float32(options.graph_scale) * fst.states["final"][last["state"]]
        complete = done > len(scores) and bool(np.isfinite(ending).any())
        ending = ending if complete else last["cost"]
        prune(trellis, done - 1, ending - ending.min(), options.lattice_beam)
        return lattice_from_trellis(trellis._replace(frames=trellis.frames[: done + 1]), self.graph, scores, complete)

    def _checked(self, scores: np.ndarray) -> np.ndarray:
        if len(scores) and scores.shape[1] < self.graph.width:
            raise InputError(
                f"the scores have {scores.shape[1]} columns, but {self.graph.path} reads {self.graph.width}. "
                "Use the graph that was made for these scores; for a Kaldi HCLG, add --model final.mdl."
            )
        check_scores(scores)
        return np.require(scores, np.float32, ["C", "W"])

    def _make_room(self, trellis: Trellis, done: int, lattice_beam: float) -> Trellis:
        """Prune, and grow if that frees too little: so memory follows the lattice, not the search."""
        before = trellis.frames[done]["links"]
        if done:
            frontier = trellis.frames["tokens"][done] - trellis.frames["tokens"][done - 1]
            prune(trellis, done - 1, np.zeros(frontier, np.float32), lattice_beam)
        if 4 * trellis.frames[done]["links"] >= before:
            self._tokens, self._links = (np.concatenate([a, np.empty_like(a)]) for a in (self._tokens, self._links))
        return Trellis(self._tokens, self._links, trellis.frames)
