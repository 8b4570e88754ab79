"""Rescoring a lattice's best sentences with a causal LM from Hugging Face. No code of a model's own is ever run."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from threading import Lock

import numpy as np

from asrpipe.errors import InputError, short_reason
from asrpipe.lang.pieces import join_pieces
from asrpipe.lattices.lattice import Lattice
from asrpipe.lattices.n_best import lattice_of_paths, n_best
from asrpipe.lattices.weights import Weights

MAX_TOKENS = 512  # a longer sentence is scored in parts
TOKENS_PER_BATCH = 1024


class NeuralRescorer:
    """A function from a lattice to one of its `count` best sentences, whose graph costs are a `share` the model's."""

    def __init__(self, words: Mapping[int, str], name: str, share: float, count: int) -> None:
        if not find_spec("transformers"):
            raise InputError("a neural LM needs transformers. In asrpipe's checkout, run: pip install '.[hf]'")
        import transformers

        transformers.logging.disable_progress_bar()
        try:
            self._tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self._model = transformers.AutoModelForCausalLM.from_pretrained(name, trust_remote_code=False).float()
        except (OSError, ValueError) as error:
            reason = short_reason(error)
            raise InputError(f"the neural LM {name} cannot be loaded: {reason} Give a hub name or a folder.") from None
        self._words, self._share, self._count = words, share, count
        self._lock = Lock()  # torch has threads of its own, and a tokenizer cannot be shared

    def __call__(self, lattice: Lattice, weights: Weights) -> Lattice:
        paths = n_best(lattice, weights, self._count)
        sentences = [join_pieces([self._words[word] for word in lattice.words_of(path)]) for path in paths]
        rescored = lattice_of_paths(lattice, paths)
        rescored.arcs["graph"] *= 1 - self._share
        with self._lock:
            rescored.arcs["graph"][: len(paths)] = self._share * self.costs(sentences)
        return rescored

    def costs(self, sentences: Sequence[Sequence[str]]) -> np.ndarray:
        """The negative log-probability of each sentence, written as in a book and with a full stop."""
        start = self._tokenizer.eos_token_id if self._tokenizer.bos_token_id is None else self._tokenizer.bos_token_id
        texts = [_as_written(words) for words in sentences]
        owners, parts = [], []
        for number, tokens in enumerate(self._tokenizer(texts, add_special_tokens=False)["input_ids"]):
            for first in range(0, len(tokens), MAX_TOKENS):
                owners.append(number)
                parts.append([start, *tokens[first : first + MAX_TOKENS]])
        rows = max(1, TOKENS_PER_BATCH // max(map(len, parts)))
        costs = [cost for first in range(0, len(parts), rows) for cost in self._costs(parts[first : first + rows])]
        return np.bincount(owners, costs, len(sentences))

    def _costs(self, rows: list[list[int]]) -> list[float]:
        import torch

        padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=-1)
        with torch.inference_mode():  # padding comes last, so no real token sees it
            logits = self._model(padded[:, :-1].clamp(min=0), use_cache=False).logits
            targets = padded[:, 1:].flatten()
            losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets, ignore_index=-1, reduction="none")
        return losses.view(len(rows), -1).sum(dim=1).tolist()


def _as_written(words: Sequence[str]) -> str:
    """Such models have seen little text in capitals alone."""
    text = " ".join(words)
    if text.isupper():
        text = text.lower()
    return f"{text[:1].upper()}{text[1:]}."
