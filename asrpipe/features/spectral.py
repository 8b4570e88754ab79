"""Kaldi's fbank and MFCC, computed over blocks of frames."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import InputError

BLOCK_FRAMES = 128  # small enough for every intermediate to stay in the processor's cache
EPSILON = float(np.finfo(np.float32).eps)


class Extractor:
    """Turns float32 samples in the 16-bit range into [frames, dim]. It reuses buffers: one per thread."""

    def __init__(self, options: ExtractionConfig) -> None:
        self.options = options
        size = options.window_size
        fft_size = 1 << (size - 1).bit_length() if options.round_to_power_of_two else size
        self._window = _window(options).astype(np.float32)
        self._filters = _mel_filters(options, fft_size).astype(np.float32)
        self._cepstra = _cepstral_transform(options).astype(np.float32)
        self._padded = np.zeros((BLOCK_FRAMES, fft_size), np.float32)
        self._spectrum: np.ndarray = np.empty((BLOCK_FRAMES, fft_size // 2 + 1), np.complex64)

    def __call__(self, samples: np.ndarray, seed: int = 0) -> np.ndarray:
        options = self.options
        size, shift = options.window_size, options.window_shift
        if options.dither:
            samples = samples + options.dither * np.random.default_rng(seed).standard_normal(len(samples), np.float32)
        if options.snip_edges:
            count = max(0, 1 + (len(samples) - size) // shift)
        elif count := (len(samples) + shift // 2) // shift:
            lead = size // 2 - shift // 2
            samples = np.pad(samples, (max(lead, 0), size), "symmetric")[max(-lead, 0) :]
        features = np.empty((count, options.dim), np.float32)
        for first in range(0, count, BLOCK_FRAMES):
            block = features[first : first + BLOCK_FRAMES]
            self._fill(block, samples[first * shift : (first + len(block) - 1) * shift + size])
        return features

    def _fill(self, features: np.ndarray, samples: np.ndarray) -> None:
        options, count = self.options, len(features)
        frames = self._frames(samples, count)
        mean = np.einsum("ij->i", frames)[:, None] * np.float32(options.remove_dc_offset / options.window_size)
        windowed = self._emphasise_and_window(samples, frames, mean)
        spectrum = np.fft.rfft(self._padded[:count], out=self._spectrum[:count], norm="forward")
        power = np.abs(spectrum)
        if options.use_power or options.type == "mfcc":
            power *= power
        mel = power @ self._filters
        if options.use_log_fbank or options.type == "mfcc":
            np.log(np.maximum(mel, EPSILON, out=mel), out=mel)
        features[:, -min(options.dim, mel.shape[1]) :] = mel @ self._cepstra if options.type == "mfcc" else mel
        if options.with_energy:
            signal = frames - mean if options.raw_energy else windowed
            features[:, 0] = np.log(np.maximum(np.vecdot(signal, signal), max(EPSILON, options.energy_floor)))
        if options.htk_compat and (options.with_energy or options.type == "mfcc"):
            features[:, 0] *= 1 if options.with_energy else np.sqrt(2)
            features[:] = np.roll(features, -1, axis=1)

    def _frames(self, samples: np.ndarray, count: int) -> np.ndarray:
        step = samples.strides[0]
        return as_strided(samples, (count, self.options.window_size), (self.options.window_shift * step, step))

    def _emphasise_and_window(self, samples: np.ndarray, frames: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """Pre-emphasis is linear, so it is done once on the samples and not again in each overlapping frame."""
        coefficient = np.float32(self.options.preemphasis_coefficient)
        emphasised = samples.copy()
        emphasised[1:] -= coefficient * samples[:-1]
        centred = self._frames(emphasised, len(frames)) - (1 - coefficient) * mean
        centred[:, 0] = (1 - coefficient) * (frames[:, 0] - mean[:, 0])  # Kaldi's first sample has no past
        return np.multiply(centred, self._window, out=self._padded[: len(frames), : len(self._window)])


def _window(options: ExtractionConfig) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, options.window_size)
    hann, blackman = 0.5 - 0.5 * np.cos(angle), options.blackman_coeff
    return {
        "povey": hann**0.85,
        "hanning": hann,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman - 0.5 * np.cos(angle) + (0.5 - blackman) * np.cos(2 * angle),
    }[options.window_type]


def _mel_filters(options: ExtractionConfig, fft_size: int) -> np.ndarray:
    """[FFT bins, mel bins]."""

    def mel(hertz: np.ndarray | float) -> np.ndarray:
        return 1127 * np.log1p(np.asarray(hertz) / 700)

    edges = np.linspace(mel(options.low_freq), mel(options.top_frequency), options.num_mel_bins + 2)
    bins = mel(np.fft.rfftfreq(fft_size, 1 / options.sample_frequency))[:, None]
    filters = np.maximum(0, 1 - np.abs(bins - edges[1:-1]) / (edges[1] - edges[0]))
    filters[fft_size // 2] = 0  # Kaldi leaves the last bin out
    if not filters.any(axis=0).all():
        raise InputError(
            f"num_mel_bins: {options.num_mel_bins} filters are too narrow for frames of {options.window_size} "
            "samples; some would be empty. Use fewer."
        )
    # The FFT is called with a float32 scale of 1/size, which keeps numpy in single precision. This undoes it.
    return filters * fft_size ** (2 if options.use_power or options.type == "mfcc" else 1)


def _cepstral_transform(options: ExtractionConfig) -> np.ndarray:
    """[mel bins, cepstra]: the DCT, liftered."""
    bins, order = options.num_mel_bins, np.arange(options.num_ceps)
    transform = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, order))
    transform[:, 0] /= np.sqrt(2)
    if lifter := options.cepstral_lifter:
        transform *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    return transform
