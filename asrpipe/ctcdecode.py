"""A stand-in for the ctcdecode package: `from asrpipe.ctcdecode import CTCBeamDecoder`."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrpipe.decoding.prefix_search import PrefixNBest, PrefixOptions, prefix_search
from asrpipe.decoding.scores import check_scores
from asrpipe.decoding.vocabulary import Vocabulary, make_vocabulary
from asrpipe.errors import InputError
from asrpipe.lang.lm_store import load_lm
from asrpipe.lang.ngram import SPECIAL_SYMBOLS
from asrpipe.lang.overlap import usable_lm_words
from asrpipe.lang.subwords import WORD_START
from asrpipe.workers import map_in_threads

__all__ = ["CTCBeamDecoder"]


class CTCBeamDecoder:
    """A CTC prefix beam search decoder, which scores log P(labels) + alpha * ln P(words) + beta * words.

    Args:
        labels: The classes' texts. " " separates words; without that label, "|" or a leading "▁" does.
        model_path: An ARPA file. Only its words can be decoded. If each is one character, every label is a word.
        alpha: The LM's weight.
        beta: The bonus for each word. Like `alpha`, it counts only with an LM.
        cutoff_top_n: How many of a frame's likeliest labels may extend a prefix.
        cutoff_prob: No more of them are taken than make up this probability.
        beam_width: The number of prefixes that are kept, and returned.
        num_processes: The number of threads that share a batch.
        blank_id: The blank's index among the labels.
        log_probs_input: Whether `decode` is given natural logarithms.

    Raises:
        ValueError: For any argument or input that is wrong.
    """

    def __init__(
        self,
        labels: Sequence[str],
        model_path: str | os.PathLike[str] | None = None,
        alpha: float = 0,
        beta: float = 0,
        cutoff_top_n: int = 40,
        cutoff_prob: float = 1.0,
        beam_width: int = 100,
        num_processes: int = 4,
        blank_id: int = 0,
        log_probs_input: bool = False,
    ) -> None:
        self._labels = list(labels)
        self._threads = num_processes
        self._log_probs_input = log_probs_input
        if not 0 <= blank_id < len(self._labels):
            raise InputError(f"blank_id is {blank_id}, but there are {len(self._labels)} labels.")
        if min(cutoff_top_n, beam_width, num_processes) < 1 or not cutoff_prob > 0:
            raise InputError("cutoff_top_n, cutoff_prob, beam_width and num_processes must be above 0.")
        self._model = load_lm(Path(model_path)) if model_path else None
        self._vocabulary = self._make_vocabulary(blank_id, str(model_path))
        self._options = PrefixOptions(
            width=int(beam_width),
            top_units=int(cutoff_top_n),
            unit_mass=float(cutoff_prob),
            blank=int(blank_id),
            score_end=False,
        )
        self.reset_params(alpha, beta)

    def _make_vocabulary(self, blank_id: int, lm_name: str) -> Vocabulary:
        separator = " " if " " in self._labels else "|"
        spellings = [" " if label == separator else label.replace(WORD_START, " ") for label in self._labels]
        spellings[blank_id] = ""
        extra_spaces = True
        if self._model:
            letters = set("".join(spellings))
            # This refuses an LM whose words the labels can hardly spell.
            usable_lm_words(self._model, letters.issuperset, letters, "can be spelled with the labels", lm_name)
            if self.character_based():
                spellings = [f"{spelling} " for spelling in spellings]
            elif separator in self._labels:
                # With a word LM, ctcdecode takes a space only after a word. Subwords bring theirs along.
                extra_spaces = False
        vocabulary = make_vocabulary(spellings, self._model, lexicon=None, unknown_penalty=None)
        return vocabulary._replace(extra_spaces=extra_spaces)

    def reset_params(self, alpha: float, beta: float) -> None:
        """Set the LM's weight and the word bonus for later calls of `decode`."""
        if not np.isfinite([alpha, beta]).all():
            raise InputError(f"alpha and beta must be finite, but are {alpha} and {beta}.")
        if self._model:
            self._options = self._options._replace(lm_weight=float(alpha), word_bonus=float(beta))

    def decode(
        self, probs: Tensor | np.ndarray, seq_lens: Tensor | Sequence[int] | None = None
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Decode [batch, frames, labels] into tokens, scores, timesteps and lengths.

        Tokens and their timesteps are [batch, beam, frames], and are valid up to the lengths, which are [batch, beam].
        Scores are [batch, beam]: negative logarithms, best first. Where fewer hypotheses exist than the beam holds,
        the rest score infinity.
        """
        batch = torch.as_tensor(probs).detach().cpu().float().numpy()
        if batch.ndim != 3 or batch.shape[2] != len(self._labels):
            raise InputError(f"probs must be [batch, frames, {len(self._labels)} labels], but is {list(batch.shape)}.")
        rows, frames, _ = batch.shape
        lengths = [frames] * rows if seq_lens is None else torch.as_tensor(seq_lens).long().flatten().tolist()
        if len(lengths) != rows or not all(0 <= length <= frames for length in lengths):
            raise InputError(f"seq_lens must have {rows} values from 0 to {frames}, but is {lengths}.")

        width = self._options.width
        tokens = np.zeros((rows, width, frames), np.int32)
        timesteps = np.zeros((rows, width, frames), np.int32)
        scores = np.full((rows, width), np.inf, np.float32)
        out_lengths = np.zeros((rows, width), np.int32)
        results = map_in_threads(lambda row: self._search(batch[row, : lengths[row]], row), range(rows), self._threads)
        for row, hypotheses in enumerate(results):
            count, longest = hypotheses.units.shape
            tokens[row, :count, :longest] = hypotheses.units
            timesteps[row, :count, :longest] = hypotheses.frames
            scores[row, :count] = -hypotheses.scores
            out_lengths[row, :count] = hypotheses.lengths
        return (
            torch.from_numpy(tokens),
            torch.from_numpy(scores),
            torch.from_numpy(timesteps),
            torch.from_numpy(out_lengths),
        )

    def _search(self, probs: np.ndarray, row: int) -> PrefixNBest:
        """Search one utterance's [frames, labels]. `row` is only for error messages."""
        try:
            check_scores(probs)
            if not self._log_probs_input and (probs < 0).any():
                raise InputError("a probability is negative. For logarithms, pass log_probs_input=True.")
        except InputError as error:
            raise InputError(f"probs[{row}]: {error}") from None
        with np.errstate(divide="ignore"):
            log_probs = np.array(probs if self._log_probs_input else np.log(probs), order="C")
        return prefix_search(log_probs, self._vocabulary, self._options, self._options.width)

    def character_based(self) -> bool | None:
        """Whether every word of the LM is a single character, or None without an LM."""
        if not self._model:
            return None
        return all(len(word) == 1 for word in self._model.words if word not in SPECIAL_SYMBOLS)

    def max_order(self) -> int | None:
        """The LM's n-gram order, or None without an LM."""
        return self._model.order if self._model else None

    def dict_size(self) -> int | None:
        """The number of the LM's words, or None without an LM."""
        return len(set(self._model.words) - set(SPECIAL_SYMBOLS)) if self._model else None
