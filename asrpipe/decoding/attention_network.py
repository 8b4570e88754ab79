"""The network of models/heads/attention.py, in numpy, a label at a time."""

import math

import numpy as np

from asrpipe.decoding.search_weights import SearchWeights, count_layers, layer_norm, linear, log_softmax

LEAST_ATTENTION = -40.0  # the logarithm of a frame's least weight. Far smaller ones are denormal, and so slow


class AttentionNetwork:
    """The decoder's network over one utterance, for several hypotheses of the same length at once."""

    def __init__(self, weights: SearchWeights, ctc_log_probs: np.ndarray, states: np.ndarray) -> None:
        self._weights = weights
        self._slopes = weights["slopes"][:, None, None]
        self._frame_places = _frame_places(ctc_log_probs)
        layers = [f"attentions.{number}" for number in range(count_layers(weights, "attentions"))]
        self._keys = [self._by_head(linear(weights, f"{layer}.to_keys", states)).swapaxes(1, 2) for layer in layers]
        self._values = [self._by_head(linear(weights, f"{layer}.to_values", states)) for layer in layers]
        self._labels_done = 0
        dim, _, kernel, _ = weights["blocks.0.over_labels.weight"].shape
        self._latest_inputs = np.zeros((len(layers) + 1, 1, kernel, dim), np.float32)  # by block and hypothesis

    def next_log_probs(self, parents: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Extend these hypotheses of the last call by these labels, and return [hypotheses, classes] for the next.

        Before the first call there is one hypothesis, which must be extended by the sentence mark.
        """
        weights = self._weights
        self._latest_inputs = np.roll(self._latest_inputs[:, parents], -1, axis=2)
        bias = -self._slopes * np.abs(self._frame_places - (self._labels_done + 0.5))
        self._labels_done += 1
        hidden = self._label_block(0, weights["embedding.weight"][labels])
        for number in range(len(self._keys)):
            hidden = self._label_block(number + 1, self._attend(number, hidden, bias))
        return log_softmax(linear(weights, "output", layer_norm(weights, "output_norm", hidden)))

    def _label_block(self, number: int, hidden: np.ndarray) -> np.ndarray:
        weights, name = self._weights, f"blocks.{number}"
        inputs = self._latest_inputs[number]
        inputs[:, -1] = hidden
        filters = weights[f"{name}.over_labels.weight"][:, 0, :, 0].T  # [kernel, dim]
        convolved = (inputs * filters).sum(axis=1) + weights[f"{name}.over_labels.bias"]
        expanded = linear(weights, f"{name}.expand", layer_norm(weights, f"{name}.norm", convolved))
        return hidden + linear(weights, f"{name}.reduce", _silu(expanded))

    def _attend(self, number: int, hidden: np.ndarray, bias: np.ndarray) -> np.ndarray:
        weights, name = self._weights, f"attentions.{number}"
        queries = self._by_head(linear(weights, f"{name}.to_queries", layer_norm(weights, f"{name}.norm", hidden)))
        logits = queries @ self._keys[number] / math.sqrt(queries.shape[2]) + bias  # [heads, hypotheses, frames]
        attention = np.exp(np.maximum(logits - logits.max(axis=2, keepdims=True), LEAST_ATTENTION))
        attended = attention @ self._values[number] / attention.sum(axis=2, keepdims=True)
        return hidden + linear(weights, f"{name}.output", attended.swapaxes(0, 1).reshape(hidden.shape))

    def _by_head(self, vectors: np.ndarray) -> np.ndarray:
        """From [count, dim] to [attention heads, count, their share of dim]."""
        return np.ascontiguousarray(vectors.reshape(len(vectors), len(self._slopes), -1).swapaxes(0, 1))


def _frame_places(ctc_log_probs: np.ndarray) -> np.ndarray:
    """The number of labels that CTC expects to have given by the middle of each frame."""
    probs = np.exp(ctc_log_probs[:, 1:])
    probs_before = np.pad(probs, ((1, 0), (0, 0)))[:-1]
    new_labels = (probs * (1 - probs_before)).sum(axis=1)
    return new_labels.cumsum() - new_labels / 2


def _silu(values: np.ndarray) -> np.ndarray:
    return values * (1 + np.tanh(values / 2)) / 2  # the sigmoid, in a form that cannot overflow
