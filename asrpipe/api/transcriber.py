"""Transcribing from Python."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from asrpipe.errors import InputError
from asrpipe.inference.loading import load_system
from asrpipe.progress import log
from asrpipe.recognition.recogniser import Recogniser, checked_pause
from asrpipe.recognition.recordings import AudioArray, AudioFile, transcribe_recordings
from asrpipe.recognition.samples import checked_rate, checked_samples
from asrpipe.recognition.segmenters import DEFAULT_PAUSE
from asrpipe.recognition.stream import RecognitionStream
from asrpipe.recognition.transcript import Transcript
from asrpipe.workers import available_cores


class Transcriber:
    """A trained model that turns sound into words. Several threads may use one at once.

        print(Transcriber("exp/demo").transcribe("talk.mp3").text)

    Args:
        checkpoint: The model: a checkpoint, an experiment's folder, an exported folder, or `hf:NAME`.
        decoder: The name of one of its decoders. By default, the one with the lowest WER on dev.
        graph: A graph folder to search instead. Without any graph, a CTC model is decoded greedily.
        device: `cpu`, `cuda`, `cuda:N`, `xla` or `auto`.
        trust_model: Run the plug-in code that a model from elsewhere carries.
        vad: Find the speech first, and recognise only that.
        pause: The seconds without speech that end a segment.
        threads: How many files are read, and how many segments are searched, at a time. By default, one for each core.
        words: Words and phrases to listen for, known to the model or not: a list, or the Path of a file.
        grammar: All that may be recognised: a list of phrases, or the path of such a list or of a JSGF grammar.

    `transcribe`, `transcribe_files` and `stream` take `words` and `grammar` too, in place of these for one call.

    Raises:
        InputError: If the model cannot be read, or its parts do not belong together.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike[str],
        *,
        decoder: str | None = None,
        graph: str | os.PathLike[str] | None = None,
        device: str = "auto",
        trust_model: bool = False,
        vad: bool = True,
        pause: float = DEFAULT_PAUSE,
        threads: int | None = None,
        words: Any = None,
        grammar: Any = None,
    ) -> None:
        self._pause = checked_pause(pause)
        self._threads = threads or available_cores()
        system = load_system(checkpoint, device, trust_model)
        system.require_code()
        self._recogniser = Recogniser(system, system.choose_decoder(decoder, Path(graph) if graph else None), vad)
        self._usual = self._recogniser.listening_for(words, grammar)
        self._has_said_no_partials = False

    def _listening_for(self, words: Any, grammar: Any) -> Recogniser:
        return self._usual if words is None and grammar is None else self._recogniser.listening_for(words, grammar)

    @property
    def sample_rate(self) -> int:
        """The rate that the model works at. Audio at any other is resampled."""
        return self._recogniser.rate

    def transcribe(
        self,
        audio: Any,
        sample_rate: int | None = None,
        *,
        channel: int | None = None,
        words: Any = None,
        grammar: Any = None,
    ) -> Transcript:
        """The words of a recording of any length.

        `audio` is the path of a file; or an array of floats in [-1, 1] or of int16, together with its `sample_rate`.
        """
        recording: AudioFile | AudioArray
        if not isinstance(audio, str | os.PathLike):
            recording = AudioArray(checked_samples(audio, channel), checked_rate(sample_rate), channel)
        elif sample_rate is None:
            recording = AudioFile(Path(audio), channel)
        else:
            raise InputError(f"{audio} states its own sample rate. Give sample_rate only with an array.")
        [outcome] = transcribe_recordings(self._listening_for(words, grammar), [recording], self._pause, self._threads)
        if isinstance(outcome, InputError):
            raise outcome
        return outcome

    def transcribe_files(
        self,
        paths: Sequence[str | os.PathLike[str]],
        *,
        channel: int | None = None,
        words: Any = None,
        grammar: Any = None,
    ) -> Iterator[Transcript | InputError]:
        """Work on several files at once. Yields each one's transcript in turn, or the error that it would raise."""
        files = [AudioFile(Path(path), channel) for path in paths]
        return transcribe_recordings(self._listening_for(words, grammar), files, self._pause, self._threads)

    def stream(
        self,
        sample_rate: int = 16000,
        *,
        pause: float | None = None,
        channel: int | None = None,
        words: Any = None,
        grammar: Any = None,
    ) -> RecognitionStream:
        """Begin a live recording, whose samples go to the stream's `accept`."""
        rate, pause = checked_rate(sample_rate), self._pause if pause is None else checked_pause(pause)
        system = self._recogniser.system
        if system.scorer.shape.context is None and not self._has_said_no_partials:
            self._has_said_no_partials = True
            message = "the network of %s needs whole utterances, so it goes segment by segment, with no partial words"
            log.warning(message, system.name)
        return RecognitionStream(self._listening_for(words, grammar), rate, pause, channel)
