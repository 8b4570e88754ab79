"""The streams of `asrpipe transcribe --stream`, with their partial words on the terminal."""

import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import cast

import numpy as np

from asrpipe.api.transcriber import Transcriber
from asrpipe.audio import resampled_blocks
from asrpipe.audio.pcm import read_pcm
from asrpipe.errors import InputError
from asrpipe.recognition.stream import RecognitionStream
from asrpipe.recognition.transcript import Transcript, TranscriptSegment

DEFAULT_PCM_RATE = 16000
_CLEAR_LINE = "\r\x1b[K"


def stream_file(model: Transcriber, path: Path, channel: int | None) -> Iterator[Transcript]:
    stream = model.stream(model.sample_rate)
    blocks = resampled_blocks(path, model.sample_rate, channel)
    seconds = (part for block in blocks for part in np.array_split(block, 1 + len(block) // model.sample_rate))
    yield from _by_segment(stream, stream.accept_scaled, seconds, channel)


def stream_standard_input(model: Transcriber, rate: int | None, channel: int | None) -> Iterator[Transcript]:
    if sys.stdin.isatty():
        raise InputError("standard input is a terminal. Pipe audio into it, as from 'arecord -f S16_LE -r 16000'.")
    pcm = read_pcm(cast(BufferedReader, sys.stdin.buffer), rate or DEFAULT_PCM_RATE)
    stream = model.stream(pcm.rate, channel=channel)
    with _ctrl_c_ends_the_input():
        yield from _by_segment(stream, stream.accept, pcm.chunks, channel)


@contextmanager
def _ctrl_c_ends_the_input() -> Iterator[None]:
    """That is the usual end of a live recording, so its last words are still due, whenever the signal comes."""

    def end_input(*_: object) -> None:
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), sys.stdin.fileno())

    before = signal.signal(signal.SIGINT, end_input)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _by_segment(
    stream: RecognitionStream,
    accept: Callable[[np.ndarray], list[TranscriptSegment]],
    chunks: Iterable[np.ndarray],
    channel: int | None,
) -> Iterator[Transcript]:
    """Yield a transcript for each segment as it ends."""
    given = 0
    for chunk in chunks:
        for segment in accept(chunk):
            _show("")
            given += 1
            yield Transcript.of([segment], stream.seconds, channel)
        if sys.stderr.isatty():
            _show(stream.partial)
    _show("")
    for segment in stream.finish().segments[given:]:
        yield Transcript.of([segment], stream.seconds, channel)


def _show(partial: str) -> None:
    """Replace the terminal's last line. Only half of its width is used, since a character may take two columns."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns // 2
        print(_CLEAR_LINE + partial[-width:], end="", file=sys.stderr, flush=True)
