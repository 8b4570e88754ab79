"""Subword units from sentencepiece. Its piece 0, the unknown one, gives its place to the CTC blank."""

import io
from collections import Counter
from functools import cache
from typing import Any

from asrpipe.errors import InputError

WORD_START = "▁"


def train_subwords(counts: Counter[str], size: int) -> tuple[bytes, list[str]]:
    """The model, and its pieces from 1 on. A small text may give fewer than `size`."""
    import sentencepiece

    if size < (needed := len(set("".join(counts))) + 2):
        raise InputError(f"lang.subwords: the training text's characters alone need {needed} units. Ask for more.")
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in sorted(counts.items())),
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    processor = _processor(model.getvalue())
    return model.getvalue(), [processor.id_to_piece(number) for number in range(1, processor.get_piece_size())]


def split_word(model: bytes, word: str) -> list[int]:
    """Piece numbers, with 0 for a character that the model does not know."""
    return _processor(model).encode(word)


@cache
def _processor(model: bytes) -> Any:
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=model)
