"""Subword units from sentencepiece. The CTC blank takes the id of its unknown piece."""

import io
from collections import Counter
from functools import cache
from typing import Any

from asrpipe.errors import InputError

WORD_START = "▁"
UNKNOWN_PIECE = 0


def train_subwords(counts: Counter[str], size: int, mark_starts: bool = True) -> tuple[bytes, list[str]]:
    """Train BPE on word counts. Return the serialised model, and its pieces without the unknown one.

    A small text may give fewer pieces than `size`. Without `mark_starts`, words get no WORD_START.
    """
    import sentencepiece

    characters = set("".join(counts))
    needed = len(characters) + 2  # WORD_START and the unknown piece are units too
    if size < needed:
        raise InputError(f"lang.subwords: the training text's characters alone need {needed} units. Ask for more.")
    options: dict[str, Any] = {} if mark_starts else {"add_dummy_prefix": False}  # the model records what is given
    buffer = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"{word}\t{count}" for word, count in sorted(counts.items())),
        input_format="tsv",
        model_writer=buffer,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    model = buffer.getvalue()
    processor = _load_processor(model)
    piece_ids = range(UNKNOWN_PIECE + 1, processor.get_piece_size())
    return model, [processor.id_to_piece(piece_id) for piece_id in piece_ids]


def split_word(model: bytes, word: str) -> list[int]:
    """Return the ids of the word's pieces, with UNKNOWN_PIECE for a character that the model does not know."""
    return _load_processor(model).encode(word)


@cache
def _load_processor(model: bytes) -> Any:
    import sentencepiece

    return sentencepiece.SentencePieceProcessor(model_proto=model)
