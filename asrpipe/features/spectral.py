"""Kaldi's fbank and MFCC features, computed over blocks of frames."""

import numpy as np

from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import InputError
from asrpipe.features.dft import PowerSpectrum

BLOCK_FRAMES = 600  # enough to hide the cost of each numpy call; not a power of two, whose strides thrash the cache
NUM_FILTER_GROUPS = 5
EPSILON = float(np.finfo(np.float32).eps)  # the floor under each logarithm
_SAMPLE_BYTES = np.dtype(np.float32).itemsize


class FeatureExtractor:
    """A feature extractor for one set of options, like Kaldi's compute-fbank-feats or compute-mfcc-feats.

    Its result has a row for each frame, but in its private methods a frame is a column.
    """

    def __init__(self, options: ExtractionConfig) -> None:
        self.options = options
        self._window_size = options.window_size
        self._window_shift = options.window_shift
        fft_size = self._window_size
        if options.round_to_power_of_two:
            fft_size = 1 << (fft_size - 1).bit_length()
        self._window = _window_function(options).astype(np.float32)
        self._power_spectrum = PowerSpectrum(self._window, fft_size)
        self._filter_groups = _group_filters(mel_filters(options, fft_size).T.astype(np.float32))
        self._cepstral_transform = _liftered_dct(options).T.astype(np.float32)  # [cepstra, mel bins]

    def __call__(self, samples: np.ndarray, seed: int = 0) -> np.ndarray:
        """Turn float32 samples in the 16-bit range into [frames, dim] features. The seed is for the dither."""
        if self.options.type == "waveform":
            return samples[:, None]
        samples = self.dithered(samples, np.random.default_rng(seed))
        num_frames = self.num_frames(len(samples))
        if num_frames and not self.options.snip_edges:
            samples = self.mirror_edges(samples)
        return self.first_frames(samples, num_frames)

    def dithered(self, samples: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not self.options.dither:
            return samples
        return samples + self.options.dither * rng.standard_normal(len(samples), np.float32)

    def first_frames(self, samples: np.ndarray, num_frames: int) -> np.ndarray:
        """The features of so many frames, of which the first begins with the first sample."""
        options = self.options
        size, shift = self._window_size, self._window_shift
        features = np.empty((num_frames, options.dim), np.float32)
        for first_frame in range(0, num_frames, BLOCK_FRAMES):
            block = features[first_frame : first_frame + BLOCK_FRAMES]
            start = first_frame * shift
            end = start + (len(block) - 1) * shift + size
            self._compute_block(np.ascontiguousarray(samples[start:end]), out=block.T)

        if options.htk_compat and (options.with_energy or options.type == "mfcc"):
            if not options.with_energy:
                features[:, 0] *= np.sqrt(2)  # HTK's DCT does not scale C0 down
            features = np.roll(features, -1, axis=1)  # the energy or C0 goes last
        return features

    def num_frames(self, num_samples: int) -> int:
        size, shift = self._window_size, self._window_shift
        if self.options.snip_edges:
            return max(0, 1 + (num_samples - size) // shift)
        return (num_samples + shift // 2) // shift

    def mirror_edges(self, samples: np.ndarray) -> np.ndarray:
        """Extend the samples so that the first frame is centred half a shift into them, and the last frame fits."""
        left = self._window_size // 2 - self._window_shift // 2
        if left >= 0:
            return np.pad(samples, (left, self._window_size), "symmetric")
        return np.pad(samples, (0, self._window_size), "symmetric")[-left:]

    def _compute_block(self, samples: np.ndarray, out: np.ndarray) -> None:
        """Fill `out`, [dim, frames], from the contiguous samples that its frames cover."""
        options = self.options
        is_mfcc = options.type == "mfcc"
        num_frames = out.shape[1]
        strides = (_SAMPLE_BYTES, _SAMPLE_BYTES * self._window_shift)
        frames = np.ndarray((self._window_size, num_frames), np.float32, samples, strides=strides)  # a view
        dc_weight = 1 / self._window_size if options.remove_dc_offset else 0
        dc_offsets = np.einsum("ij->j", frames) * np.float32(dc_weight)  # [frames]
        emphasised = self._preemphasised_frames(samples, dc_offsets)

        spectrum = self._power_spectrum(emphasised)  # [FFT bins, frames]
        if not (options.use_power or is_mfcc):
            np.sqrt(spectrum, out=spectrum)
        mel = np.concatenate([filters @ spectrum[bins] for bins, filters in self._filter_groups])  # [mel bins, frames]
        if options.use_log_fbank or is_mfcc:
            np.maximum(mel, EPSILON, out=mel)
            np.log(mel, out=mel)

        # The energy goes in row 0: in the place of C0, or before the filterbank.
        if is_mfcc:
            out[:] = self._cepstral_transform @ mel
        else:
            out[-len(mel) :] = mel
        if options.with_energy:
            if options.raw_energy:
                signal = frames - dc_offsets
            else:
                signal = emphasised[: self._window_size] * self._window[:, None]
            energy = np.einsum("ij,ij->j", signal, signal)
            out[0] = np.log(np.maximum(energy, max(EPSILON, options.energy_floor)))

    def _preemphasised_frames(self, samples: np.ndarray, dc_offsets: np.ndarray) -> np.ndarray:
        """Cut the samples into [padded_size, frames], with each frame's DC offset removed and pre-emphasis applied.

        Pre-emphasis is linear, so it is applied once to the signal, and not to each of the overlapping frames.
        """
        coefficient = np.float32(self.options.preemphasis_coefficient)
        shift = self._window_shift
        padded_size = self._power_spectrum.padded_size
        num_frames = len(dc_offsets)

        # A hop is `shift` consecutive samples, so frame t is made of hop t, hop t + 1, and so on.
        hops = np.zeros((num_frames + padded_size // shift, shift), np.float32)
        signal = hops.reshape(-1)[: len(samples)]  # a view
        np.multiply(samples[:-1], -coefficient, out=signal[1:])
        signal += samples
        hop_columns = np.ascontiguousarray(hops.T)  # each sample is transposed once, not once for each frame it is in
        frame_parts = [
            hop_columns[: padded_size - first_row, hop : hop + num_frames]
            for hop, first_row in enumerate(range(0, padded_size, shift))
        ]
        frames = np.concatenate(frame_parts)

        frames -= (1 - coefficient) * dc_offsets
        # In Kaldi a frame's first sample is its own predecessor.
        first_samples = samples[::shift][:num_frames]
        frames[0] = (1 - coefficient) * (first_samples - dc_offsets)
        return frames


def _group_filters(filters: np.ndarray) -> list[tuple[slice, np.ndarray]]:
    """Split [mel bins, FFT bins] filters into a few groups, each cut to the slice of FFT bins that it reads.

    Most of the whole matrix is zeros, which the groups' products skip.
    """
    groups = []
    for group in np.array_split(filters, min(NUM_FILTER_GROUPS, len(filters))):
        used_bins = np.flatnonzero(group.any(axis=0))
        bins = slice(used_bins[0], used_bins[-1] + 1)
        groups.append((bins, np.ascontiguousarray(group[:, bins])))
    return groups


def _window_function(options: ExtractionConfig) -> np.ndarray:
    angle = np.linspace(0, 2 * np.pi, options.window_size)
    hanning = 0.5 - 0.5 * np.cos(angle)
    blackman_coeff = options.blackman_coeff
    windows = {
        "povey": hanning**0.85,
        "hanning": hanning,
        "hamming": 0.54 - 0.46 * np.cos(angle),
        "sine": np.sin(angle / 2),
        "rectangular": np.ones_like(angle),
        "blackman": blackman_coeff - 0.5 * np.cos(angle) + (0.5 - blackman_coeff) * np.cos(2 * angle),
    }
    return windows[options.window_type]


def _hertz_to_mel(hertz: np.ndarray | float) -> np.ndarray:
    return 1127 * np.log1p(np.asarray(hertz) / 700)


def mel_filters(options: ExtractionConfig, fft_size: int) -> np.ndarray:
    """Triangular filters that are evenly spaced on the mel scale, as [FFT bins, mel bins]."""
    edges = np.linspace(_hertz_to_mel(options.low_freq), _hertz_to_mel(options.top_frequency), options.num_mel_bins + 2)
    centres = edges[1:-1]
    spacing = edges[1] - edges[0]
    bin_mels = _hertz_to_mel(np.fft.rfftfreq(fft_size, 1 / options.sample_frequency))
    filters = np.maximum(0, 1 - np.abs(bin_mels[:, None] - centres) / spacing)
    filters[fft_size // 2] = 0  # Kaldi leaves the last bin out
    if not filters.any(axis=0).all():
        raise InputError(
            f"num_mel_bins: {options.num_mel_bins} filters are too narrow for frames of {options.window_size} "
            "samples; some would be empty. Use fewer."
        )
    return filters


def cosine_transform(bins: int, cepstra: int) -> np.ndarray:
    """The orthonormal DCT-II, as a [bins, cepstra] matrix."""
    angles = np.pi / bins * np.outer(np.arange(bins) + 0.5, np.arange(cepstra))
    transform = np.sqrt(2 / bins) * np.cos(angles)
    transform[:, 0] /= np.sqrt(2)
    return transform


def _liftered_dct(options: ExtractionConfig) -> np.ndarray:
    """The [mel bins, cepstra] matrix that turns log mel energies into MFCCs."""
    transform = cosine_transform(options.num_mel_bins, options.num_ceps)
    lifter = options.cepstral_lifter
    if lifter:
        transform *= 1 + lifter / 2 * np.sin(np.pi * np.arange(options.num_ceps) / lifter)
    return transform
