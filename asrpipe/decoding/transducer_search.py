"""The transducer's beam search, a frame at a time. With a width of 1 and no LM, it is greedy decoding."""

import numpy as np

from asrpipe.config.decoders import TransducerDecoderConfig
from asrpipe.decoding.decoder import OnlineSearch
from asrpipe.decoding.joint_decoder import Hypothesis, JointDecoder, UnitSequence, best_candidates, best_first
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.search_weights import SearchWeights, count_layers, linear, log_softmax
from asrpipe.decoding.word_scores import WordScorer
from asrpipe.lang.units import BLANK_ID
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord


class TransducerNetwork:
    """The predictor and the joiner of models/heads/transducer.py, in numpy."""

    def __init__(self, weights: SearchWeights) -> None:
        self._weights = weights
        self.context = count_layers(weights, "embeddings")
        self._embeddings = np.stack([weights[f"embeddings.{number}.weight"] for number in range(self.context)])

    def log_probs(self, state: np.ndarray, latest_units: np.ndarray) -> np.ndarray:
        """[hypotheses, classes] on one frame. `latest_units` is [hypotheses, context], with the newest first."""
        embedded = self._embeddings[np.arange(self.context), latest_units].sum(axis=1)
        predictions = linear(self._weights, "predictor", np.maximum(embedded, 0))
        return log_softmax(linear(self._weights, "joiner", np.tanh(state + predictions)))


class TransducerDecoder(JointDecoder):
    """The decoder of a transducer head."""

    config: TransducerDecoderConfig

    def start_search(self, weights: Weights) -> "TransducerSearch":
        return TransducerSearch(self, weights)

    def hypotheses(self, scores: np.ndarray, weights: Weights) -> list[Hypothesis]:
        search = self.start_search(weights)
        search.accept(scores)
        return search.hypotheses()


class TransducerSearch(OnlineSearch):
    """One utterance's beam, best first. Each frame adds a blank or one unit to a hypothesis, so the search must end."""

    def __init__(self, decoder: TransducerDecoder, weights: Weights) -> None:
        self._decoder = decoder
        self._network = TransducerNetwork(decoder.search_weights)
        self._words = WordScorer(decoder.vocabulary, weights)
        self._frame = 0
        # These have a row for each hypothesis.
        self._spellings = [UnitSequence()]
        self._acoustic = np.zeros(1)  # of all its paths that stayed in the beam
        self._latest_units = np.full((1, self._network.context), BLANK_ID)
        self._word_states = self._words.start()

    def accept(self, scores: np.ndarray) -> None:
        check_scores(scores)
        _, states = self._decoder.split(scores)
        for state in states:
            self._advance(state)
            self._frame += 1

    def _advance(self, state: np.ndarray) -> None:
        config = self._decoder.config
        log_probs = self._network.log_probs(state, self._latest_units)
        log_probs[:, BLANK_ID] -= config.blank_penalty
        acoustic = self._acoustic[:, None] + log_probs  # of each candidate
        after_blank = self._merge_equal_candidates(acoustic, log_probs)
        word_states, word_scores = self._words.extend(self._word_states)
        scores = acoustic + word_scores
        parents, units = best_candidates(scores, config.width, floor=scores.max() - config.beam)

        self._spellings = [
            after_blank[parent] if unit == BLANK_ID else self._followed_by(parent, unit, log_probs)
            for parent, unit in zip(parents.tolist(), units.tolist(), strict=True)
        ]
        self._acoustic = acoustic[parents, units]
        self._word_states = word_states[parents, units]
        latest_units = self._latest_units[parents]
        with_new_unit = np.column_stack([units, latest_units[:, :-1]])
        self._latest_units = np.where(units[:, None] == BLANK_ID, latest_units, with_new_unit)

    def _followed_by(self, parent: int, unit: int, log_probs: np.ndarray) -> UnitSequence:
        return self._spellings[parent].followed_by(unit, self._frame, log_probs[parent, unit])

    def _merge_equal_candidates(self, acoustic: np.ndarray, log_probs: np.ndarray) -> list[UnitSequence]:
        """A hypothesis plus a blank may equal another plus a unit. The first then takes the probability of both.

        Returns each hypothesis's spelling after a blank, with the frames of the likelier of the two.
        """
        spellings = list(self._spellings)
        rows = {spelling.units: row for row, spelling in enumerate(spellings)}
        for units, row in rows.items():
            if not units or (parent := rows.get(units[:-1])) is None:
                continue
            unit = units[-1]
            if acoustic[parent, unit] > acoustic[row, BLANK_ID]:
                spellings[row] = self._followed_by(parent, unit, log_probs)
            acoustic[row, BLANK_ID] = np.logaddexp(acoustic[row, BLANK_ID], acoustic[parent, unit])
            acoustic[parent, unit] = -np.inf
        return spellings

    def hypotheses(self) -> list[Hypothesis]:
        lm_log_probs, word_scores = self._words.finish(self._word_states)
        columns = ((self._acoustic + word_scores).tolist(), self._acoustic.tolist(), lm_log_probs.tolist())
        return best_first([Hypothesis(*row) for row in zip(*columns, self._spellings, strict=True)])

    def partial(self) -> list[str]:
        return self._decoder.units.to_words(self._spellings[0].units)

    def finish(self) -> list[TimedWord]:
        return self._decoder.timed_words(self.hypotheses()[0].spelling)
