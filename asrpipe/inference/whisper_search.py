"""Decoding with a published Whisper model, by the transformers library."""

import math
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from asrpipe.config.decoders import WhisperDecoderConfig
from asrpipe.decoding.decoder import Decoder
from asrpipe.devices.ranks import Ranks
from asrpipe.devices.selection import open_device
from asrpipe.errors import InputError
from asrpipe.lang.classes import Classes
from asrpipe.lattices.weights import Weights
from asrpipe.lattices.word_times import TimedWord
from asrpipe.models.pretrained_files import using_transformers

RATE = 16000
FRAME_SAMPLES = 320  # the step of Whisper's own times
WINDOW_FRAMES = 1500  # the 30 seconds that Whisper hears at once
QUIET_FRAMES = 12  # longer audio is cut in the middle of the quietest stretch of this length
PROMPT_TOKENS = 4
# A search that does not end is cut at so many tokens. Scripts that Whisper spells in bytes need about 30 a second.
LEAST_TOKENS = 20
TOKENS_PER_SECOND = 50


class _TimedPiece(NamedTuple):
    """A piece of text, with the frame at which it ends."""

    number: int
    end: int
    log_prob: float


def language_options(name: str, generation: Any, language: str | None) -> dict[str, str | None]:
    """What to tell a model with this generation config. Without a language, it detects one in each segment."""
    if not hasattr(generation, "alignment_heads"):
        raise InputError(f"{name} has no alignment_heads in its generation_config.json. Copy that of its base model.")
    is_multilingual = getattr(generation, "is_multilingual", False)
    known = [token.strip("<|>") for token in generation.lang_to_id] if is_multilingual else ["en"]
    if language and language not in known:
        raise InputError(f"{name} does not know the language '{language}'. It knows {', '.join(sorted(known))}.")
    return {"task": "transcribe", "language": language} if is_multilingual else {}


class WhisperDecoder(Decoder[list[TimedWord]]):
    """Whisper's own greedy search, on [frames, samples]. The weights of an LM mean nothing to it."""

    def __init__(self, config: WhisperDecoderConfig) -> None:
        self._config = config
        self._lock = Lock()  # the library changes the model's settings while it searches

    @classmethod
    def from_config(cls, config: WhisperDecoderConfig, folder: Path | None, classes: Classes) -> Self:
        return cls(config)

    @cached_property
    def _processor(self) -> Any:
        with using_transformers(self._config.name) as library:
            return library.WhisperProcessor.from_pretrained(self._config.name)

    @cached_property
    def _model(self) -> Any:
        with using_transformers(self._config.name) as library:
            model = library.WhisperForConditionalGeneration.from_pretrained(self._config.name, use_safetensors=True)
        device = open_device(self._config.device, Ranks())
        return model.float().to("cpu" if device.needs_fixed_shapes else device.torch)

    def search(self, scores: np.ndarray, weights: Weights, alternatives: bool = True) -> list[TimedWord]:
        words = []
        for window in _windows(scores):
            with self._lock:
                words += self._words(self._tokens(scores[window].ravel()), window)
        return words

    def timed(self, result: list[TimedWord], weights: Weights) -> list[TimedWord]:
        return result

    @torch.no_grad()
    def _tokens(self, samples: np.ndarray) -> list[_TimedPiece]:
        """The tokens of text for up to 30 seconds."""
        model, config = self._model, self._config
        inputs = self._processor(samples, sampling_rate=RATE, return_tensors="pt", return_attention_mask=True)
        inputs = inputs.to(model.device)
        most_tokens = LEAST_TOKENS + math.ceil(TOKENS_PER_SECOND * len(samples) / RATE)
        model.config._attn_implementation = "sdpa"  # the search turns to a slower kind, which gives it the times
        output = model.generate(
            encoder_outputs=model.get_encoder()(inputs.input_features),  # or detecting the language would run it too
            attention_mask=inputs.attention_mask,
            max_new_tokens=min(most_tokens, model.config.max_target_positions - PROMPT_TOKENS),
            num_beams=1,
            force_unique_generate_call=True,
            return_dict_in_generate=True,
            return_token_timestamps=True,
            output_scores=True,
            **language_options(config.name, model.generation_config, config.language),
        )
        log_probs = torch.cat(output["scores"]).log_softmax(dim=1)
        numbers, seconds = (output[key][0, -len(log_probs) :].tolist() for key in ("sequences", "token_timestamps"))
        return [
            _TimedPiece(number, round(end * RATE / FRAME_SAMPLES), log_probs[step, number].item())
            for step, (number, end) in enumerate(zip(numbers, seconds, strict=True))
            if number < self._processor.tokenizer.eos_token_id  # from there on, they are Whisper's marks and times
        ]

    def _words(self, tokens: list[_TimedPiece], window: slice) -> list[TimedWord]:
        """A word's confidence is the geometric mean of its tokens' probabilities."""
        groups: list[list[_TimedPiece]] = []
        for token in tokens:
            if not groups or self._text([token])[:1].isspace():
                groups.append([])
            groups[-1].append(token)
        if len(groups) > 1 and groups[0][-1].end == 0:  # the library gives the first token no time
            groups[0][-1] = groups[0][-1]._replace(end=groups[1][0].end // 2)

        words, start = [], window.start
        for group in groups:
            spoken = [token for token in group if not _is_punctuation(self._text([token]))] or group
            end = min(max(window.start + spoken[-1].end, start + 1), window.stop)
            confidence = math.exp(sum(token.log_prob for token in group) / len(group))
            words += [TimedWord(word, start, end, confidence) for word in self._text(group).split()]
            start = min(max(window.start + group[-1].end, end), window.stop)  # a mark's time is a pause
        return words

    def _text(self, tokens: list[_TimedPiece]) -> str:
        return self._processor.tokenizer.decode([token.number for token in tokens], clean_up_tokenization_spaces=False)


def _is_punctuation(text: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in text)


def _windows(frames: np.ndarray) -> Iterator[slice]:
    """Cut [frames, samples] into stretches that Whisper can take. Each but the last fills over half of its window."""
    start = 0
    while len(frames) - start > WINDOW_FRAMES:
        earliest = start + WINDOW_FRAMES // 2
        latest = min(start + WINDOW_FRAMES, len(frames) - WINDOW_FRAMES // 10)  # so that no sliver is left
        energies = np.square(frames[earliest:latest]).sum(axis=1)
        end = earliest + int(np.convolve(energies, np.ones(QUIET_FRAMES), "valid").argmin()) + QUIET_FRAMES // 2
        yield slice(start, end)
        start = end
    if len(frames):
        yield slice(start, len(frames))
