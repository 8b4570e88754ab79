"""Kaldi's fbank and MFCC, computed over blocks of frames."""

import numpy as np

from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import InputError
from asrpipe.features.dft import PowerSpectrum

BLOCK_FRAMES = 600  # enough to hide the cost of each numpy call; not a power of two, whose strides thrash the cache
MEL_BANDS = 5
EPSILON = float(np.finfo(np.float32).eps)


class Extractor:
    """Turns float32 samples in the 16-bit range into [frames, dim]. Inside, a frame is a column."""

    def __init__(self, options: ExtractionConfig) -> None:
        self.options = options
        self._size, self._shift = options.window_size, options.window_shift
        fft_size = 1 << (self._size - 1).bit_length() if options.round_to_power_of_two else self._size
        self._window = _window(options).astype(np.float32)
        self._power = PowerSpectrum(self._window, fft_size)
        self._bands = _in_bands(_mel_filters(options, fft_size).T.astype(np.float32))
        self._cepstra = _cepstral_transform(options).T.astype(np.float32)

    def __call__(self, samples: np.ndarray, seed: int = 0) -> np.ndarray:
        options, size, shift = self.options, self._size, self._shift
        if options.type == "waveform":
            return samples[:, None]
        if options.dither:
            samples = samples + options.dither * np.random.default_rng(seed).standard_normal(len(samples), np.float32)
        if options.snip_edges:
            count = max(0, 1 + (len(samples) - size) // shift)
        elif count := (len(samples) + shift // 2) // shift:
            lead = size // 2 - shift // 2
            samples = np.pad(samples, (max(lead, 0), size), "symmetric")[max(-lead, 0) :]
        features = np.empty((count, options.dim), np.float32)
        for first in range(0, count, BLOCK_FRAMES):
            block = features[first : first + BLOCK_FRAMES].T
            self._fill(block, np.ascontiguousarray(samples[first * shift :][: (block.shape[1] - 1) * shift + size]))
        if options.htk_compat and (options.with_energy or options.type == "mfcc"):
            features[:, 0] *= 1 if options.with_energy else np.sqrt(2)
            features = np.roll(features, -1, axis=1)
        return features

    def _fill(self, features: np.ndarray, samples: np.ndarray) -> None:
        options, count, is_mfcc = self.options, features.shape[1], self.options.type == "mfcc"
        frames = np.ndarray((self._size, count), np.float32, samples, strides=(4, 4 * self._shift))
        mean = np.einsum("ij->j", frames) * np.float32(options.remove_dc_offset / self._size)
        emphasised = self._emphasised(samples, mean)
        power = self._power(emphasised)
        if not (options.use_power or is_mfcc):
            np.sqrt(power, out=power)
        mel = np.concatenate([filters @ power[bins] for bins, filters in self._bands])
        if options.use_log_fbank or is_mfcc:
            np.log(np.maximum(mel, EPSILON, out=mel), out=mel)
        features[-min(len(features), len(mel)) :] = self._cepstra @ mel if is_mfcc else mel
        if options.with_energy:
            signal = frames - mean if options.raw_energy else emphasised[: self._size] * self._window[:, None]
            features[0] = np.log(np.maximum(np.einsum("ij,ij->j", signal, signal), max(EPSILON, options.energy_floor)))

    def _emphasised(self, samples: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """The frames, less their means. Pre-emphasis is linear, so it is done once, before they overlap."""
        coefficient, shift, rows = np.float32(self.options.preemphasis_coefficient), self._shift, self._power.rows
        hops = np.zeros((len(mean) + rows // shift, shift), np.float32)
        signal = hops.reshape(-1)[: len(samples)]
        np.multiply(samples[:-1], -coefficient, out=signal[1:])
        signal += samples
        by_offset = np.ascontiguousarray(hops.T)  # each sample is transposed once, not once for each frame it is in
        frames = np.concatenate(
            [by_offset[: rows - top, top // shift :][:, : len(mean)] for top in range(0, rows, shift)]
        )
        frames -= (1 - coefficient) * mean
        frames[0] = (1 - coefficient) * (samples[::shift][: len(mean)] - mean)  # Kaldi's first sample has no past
        return frames


def _in_bands(filters: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """A few groups of filters, each with the only FFT bins that it reads: most of the whole matrix is zeros."""
    bands = []
    for group in np.array_split(filters, min(MEL_BANDS, len(filters))):
        used = np.flatnonzero(group.any(axis=0))
        bins = slice(used[0], used[-1] + 1)
        bands.append((bins, np.ascontiguousarray(group[:, bins])))
    return bands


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
    return filters


def cosine_transform(bins: int, cepstra: int) -> np.ndarray:
    """[bins, cepstra]."""
    transform = np.sqrt(2 / bins) * np.cos(np.pi / bins * np.outer(np.arange(bins) + 0.5, np.arange(cepstra)))
    transform[:, 0] /= np.sqrt(2)
    return transform


def _cepstral_transform(options: ExtractionConfig) -> np.ndarray:
    """[mel bins, cepstra]: the DCT, liftered."""
    transform, order = cosine_transform(options.num_mel_bins, options.num_ceps), np.arange(options.num_ceps)
    if lifter := options.cepstral_lifter:
        transform *= 1 + lifter / 2 * np.sin(np.pi * order / lifter)
    return transform
