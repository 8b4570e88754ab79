"""The two searches with an attention decoder: a joint one with CTC, and the rescoring of CTC's N-best list."""

import numpy as np

from asrpipe.config.decoders import AttentionDecoderConfig
from asrpipe.decoding.attention_network import AttentionNetwork
from asrpipe.decoding.ctc_prefix_scores import CtcPrefixScorer
from asrpipe.decoding.decoder import GatheringSearch, OnlineSearch
from asrpipe.decoding.greedy import greedy_labels
from asrpipe.decoding.joint_decoder import Hypothesis, JointDecoder, UnitSequence, best_candidates, best_first
from asrpipe.decoding.prefix_search import PrefixOptions, prefix_search
from asrpipe.decoding.word_scores import WordScorer
from asrpipe.lang.units import BLANK_ID, SENTENCE_MARK
from asrpipe.lattices.weights import Weights


class AttentionDecoder(JointDecoder):
    """The decoder of an attention head. A sentence's acoustic score mixes that head's with CTC's, by `ctc_weight`."""

    config: AttentionDecoderConfig

    def start_search(self, weights: Weights) -> OnlineSearch:
        return _SearchAtTheEnd(self, weights)

    def hypotheses(self, scores: np.ndarray, weights: Weights) -> list[Hypothesis]:
        ctc_log_probs, states = self.split(scores)
        network = AttentionNetwork(self.search_weights, ctc_log_probs, states)
        penalised = np.array(ctc_log_probs, np.float32, order="C")
        penalised[:, BLANK_ID] -= self.config.blank_penalty
        search = self._joint_search if self.config.mode == "joint" else self._rescore
        return best_first(search(network, penalised, weights))

    def _mixed(self, attention: np.ndarray, ctc: np.ndarray) -> np.ndarray:
        return (1 - self.config.ctc_weight) * attention + self.config.ctc_weight * ctc

    def _joint_search(self, network: AttentionNetwork, ctc_log_probs: np.ndarray, weights: Weights) -> list[Hypothesis]:
        """All hypotheses grow by a label at a time, until none is near the best sentence that has ended.

        A sentence is cut at one label for each frame, which is the most that CTC can give.
        """
        most_labels = len(ctc_log_probs)
        ctc, words = CtcPrefixScorer(ctc_log_probs), WordScorer(self.vocabulary, weights)
        spellings, attention, word_states = [UnitSequence()], np.zeros(1), words.start()
        parents, labels = np.zeros(1, int), np.array([SENTENCE_MARK])
        ended: list[Hypothesis] = []
        for length in range(most_labels + 1):
            # Each candidate is a hypothesis with one more label. In column 0, that is the end of the sentence.
            log_probs = network.next_log_probs(parents, labels)
            next_attention = attention[:, None] + log_probs
            acoustic = self._mixed(next_attention, ctc.scores())
            next_word_states, word_scores = words.extend(word_states)
            lm_log_probs, word_scores[:, SENTENCE_MARK] = words.finish(word_states)
            scores = acoustic + word_scores
            if length == most_labels:
                scores[:, SENTENCE_MARK + 1 :] = -np.inf
            best = max([scores.max(), *(hypothesis.score for hypothesis in ended)])
            parents, labels = best_candidates(scores, self.config.width, floor=best - self.config.beam)

            for row in parents[labels == SENTENCE_MARK]:
                end = (row, SENTENCE_MARK)
                ended.append(Hypothesis(scores[end], acoustic[end], lm_log_probs[row], spellings[row]))
            parents, labels = parents[labels != SENTENCE_MARK], labels[labels != SENTENCE_MARK]
            if not len(parents):
                break
            frames = ctc.extend(parents, labels)
            spellings = [
                spellings[row].followed_by(label, _in_order(frame, spellings[row]), log_probs[row, label])
                for row, label, frame in zip(parents.tolist(), labels.tolist(), frames.tolist(), strict=True)
            ]
            attention, word_states = next_attention[parents, labels], next_word_states[parents, labels]
        return ended

    def _rescore(self, network: AttentionNetwork, ctc_log_probs: np.ndarray, weights: Weights) -> list[Hypothesis]:
        options = PrefixOptions(self.config.width, self.config.beam).with_weights(weights)
        n_best = prefix_search(ctc_log_probs, self.vocabulary, options, self.config.width)
        targets = np.pad(n_best.units, ((0, 0), (0, 1)))  # the padding is the sentence mark
        rows = np.arange(len(targets))
        log_probs = np.empty(targets.shape)
        parents, labels = np.zeros_like(rows), np.full_like(rows, SENTENCE_MARK)
        for position in range(targets.shape[1]):
            log_probs[:, position] = network.next_log_probs(parents, labels)[rows, targets[:, position]]
            parents, labels = rows, targets[:, position]

        is_counted = np.arange(targets.shape[1]) <= n_best.lengths[:, None]
        acoustic = self._mixed((log_probs * is_counted).sum(axis=1), n_best.acoustic)
        scores = n_best.scores - n_best.acoustic + acoustic
        hypotheses = []
        for row, length in enumerate(n_best.lengths):
            spelling = UnitSequence(
                *(tuple(values[row, :length].tolist()) for values in (targets, n_best.frames, log_probs))
            )
            hypotheses.append(Hypothesis(float(scores[row]), float(acoustic[row]), float(n_best.lm[row]), spelling))
        return hypotheses


class _SearchAtTheEnd(GatheringSearch):
    """Attention needs the whole segment. Until its end, the partial words are those of greedy CTC."""

    _decoder: AttentionDecoder

    def partial(self) -> list[str]:
        ctc_log_probs, _ = self._decoder.split(self._scores.rows)
        return self._decoder.units.to_words(greedy_labels(ctc_log_probs))


def _in_order(frame: int, before: UnitSequence) -> int:
    """A label that CTC does not hear may be likeliest before the one that it follows."""
    return max(frame, before.frames[-1]) if before.frames else frame
