"""Telling speech from other sound, with the ONNX model of Silero VAD."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np

from asrpipe.config.features import INT16_FULL_SCALE
from asrpipe.errors import InputError
from asrpipe.recognition.onnx_runtime import open_session
from asrpipe.recognition.samples import Resampler

DISTRIBUTION = "silero-vad"
_RATE = 16000
_WINDOW = 512  # the samples that each probability is for
_HISTORY = 64  # the samples before a window that the model also reads
_STATE_SHAPE = (1, 1, 128)
_BATCH = 64  # the windows of one call of the model
_WINDOWS_BEFORE_RESET = 10  # of silence, after clear speech
WINDOW_SECONDS = _WINDOW / _RATE
SPEECH_BEGINS_ABOVE = 0.5  # these two probabilities are Silero's own defaults
SPEECH_ENDS_BELOW = 0.35
CLEAR_ABOVE = 0.9


def installed_detector() -> Path:
    """The model in its makers' package. That package is never imported, since it would import torch."""
    spec = find_spec("silero_vad")
    path = Path(spec.origin).parent / "data/silero_vad_16k_sequence.onnx" if spec and spec.origin else None
    if path is None or not path.is_file():
        raise InputError(
            f"the speech detector needs a package: pip install '{DISTRIBUTION}>=6.3'. Or do without it, with --no-vad "
            "(from Python, vad=False)."
        )
    return path


class SpeechDetector:
    """The model, which any number of recordings can share."""

    def __init__(self, path: Path) -> None:
        self.session = open_session(path)


class SpeechProbabilities:
    """The probability of speech in each window of one recording, whose samples arrive a piece at a time.

    The model's state is reset in each pause. Left to run on, it drifts within a minute, until it misses some voices.
    """

    def __init__(self, detector: SpeechDetector, rate: int) -> None:
        self._session = detector.session
        self._resampler = Resampler(rate, _RATE)
        self._samples = np.zeros(_HISTORY, np.float32)  # those of the next window so far, after its history
        self._reset()

    def _reset(self) -> None:
        self._hidden = np.zeros(_STATE_SHAPE, np.float32)
        self._cell = np.zeros(_STATE_SHAPE, np.float32)
        self._has_heard_speech = False
        self._silent_windows = 0

    def accept(self, samples: np.ndarray, is_last: bool) -> list[float]:
        """The probabilities of the windows that these samples complete."""
        pending = np.concatenate([self._samples, self._resampler.accept(samples, is_last) / INT16_FULL_SCALE])
        if is_last:
            pending = np.pad(pending, (0, -(len(pending) - _HISTORY) % _WINDOW))
        num_windows = (len(pending) - _HISTORY) // _WINDOW
        self._samples = pending[num_windows * _WINDOW :]
        if not num_windows:
            return []
        windows = np.lib.stride_tricks.sliding_window_view(pending, _HISTORY + _WINDOW)[::_WINDOW]
        probabilities: list[float] = []
        while (done := len(probabilities)) < num_windows:
            probabilities += self._run_until_reset(windows[done : done + _BATCH])
        return probabilities

    def _run_until_reset(self, windows: np.ndarray) -> list[float]:
        inputs = {"input": np.ascontiguousarray(windows), "h": self._hidden, "c": self._cell}
        output, self._hidden, self._cell = self._session.run(["speech_probs", "hn", "cn"], inputs)
        probabilities = output.ravel().tolist()
        for count, probability in enumerate(probabilities, 1):
            self._has_heard_speech |= probability > CLEAR_ABOVE
            self._silent_windows = self._silent_windows + 1 if probability < SPEECH_ENDS_BELOW else 0
            if self._has_heard_speech and self._silent_windows == _WINDOWS_BEFORE_RESET:
                self._reset()
                return probabilities[:count]
        return probabilities
