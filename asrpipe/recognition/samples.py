"""Samples that a caller hands over as an array: checking them, and changing their rate."""

from numbers import Real
from typing import Any

import numpy as np

from asrpipe.config.features import INT16_FULL_SCALE
from asrpipe.errors import InputError

MAX_FLOAT_PEAK = 4  # filters and codecs overshoot 1, but not so far
MIN_RATE = 1000
MAX_RATE = 384_000
MAX_CHANNELS = 64


def checked_rate(sample_rate: Any) -> int:
    if not (isinstance(sample_rate, Real) and MIN_RATE <= float(sample_rate) <= MAX_RATE):
        raise InputError(
            f"sample_rate must be the samples per second, from {MIN_RATE} to {MAX_RATE}, but got {sample_rate!r}."
        )
    return round(float(sample_rate))


def checked_samples(samples: Any, channel: int | None = None) -> np.ndarray:
    """One channel of [samples] or [samples, channels], as float32 on the 16-bit scale."""
    if isinstance(samples, bytes | bytearray):
        raise InputError("the samples are bytes. For 16-bit PCM, give numpy.frombuffer(samples, numpy.int16).")
    try:
        array = np.asarray(samples)
    except ValueError:
        raise InputError("the samples have rows of different lengths. Give one array, of shape (samples,).") from None
    if array.ndim and not array.size:
        return np.zeros(0, np.float32)
    if array.dtype.name != "int16" and array.dtype.kind != "f":
        raise InputError(f"the samples are of type {array.dtype}. Give an array of floats in [-1, 1], or of int16.")
    array = _one_channel(array, channel)
    if array.dtype.name == "int16":
        return array.astype(np.float32)
    peak = np.abs(array).max()
    if not np.isfinite(peak):
        raise InputError(f"sample {np.isfinite(array).argmin()} is NaN or infinite. Give floats in [-1, 1].")
    if peak > MAX_FLOAT_PEAK:
        raise InputError(
            f"the samples reach {peak:g}, but floats must lie in [-1, 1]. If they are on the 16-bit scale, divide them "
            "by 32768, or give them as int16."
        )
    return array.astype(np.float32) * INT16_FULL_SCALE


def _one_channel(array: np.ndarray, channel: int | None) -> np.ndarray:
    columns = array[:, None] if array.ndim == 1 else array
    if columns.ndim != 2 or columns.shape[1] > MAX_CHANNELS:
        raise InputError(f"the samples have the shape {array.shape}. Give (samples,), or (samples, channels).")
    num_channels = columns.shape[1]
    is_valid = num_channels == 1 if channel is None else channel in range(num_channels)
    if not is_valid:
        raise InputError(
            f"the samples have the shape {array.shape}, and so {num_channels} channel(s). Give (samples,), or choose "
            "one with channel=0."
        )
    return columns[:, channel or 0]


class Resampler:
    """Changes the rate of samples that arrive a piece at a time."""

    def __init__(self, rate: int, new_rate: int) -> None:
        self._stream = None
        if rate != new_rate:
            import soxr

            self._stream = soxr.ResampleStream(rate, new_rate, num_channels=1)

    def accept(self, samples: np.ndarray, is_last: bool) -> np.ndarray:
        return samples if self._stream is None else self._stream.resample_chunk(samples, last=is_last)
