"""The power spectrum of many frames at once, as two rounds of small matrix products.

This is one Cooley-Tukey step, with the window and the twiddle factors folded into its matrices. It does more
arithmetic than an FFT, but BLAS does that with the widest vectors, and numpy's FFT does not.

With fft_size = radix * period, write sample n as radix * a + b, and bin k as low + period * high. Then

    partial[low, b] = sum over a of  frame[n] * window[n] * exp(-2 pi i * low * n / fft_size)
    spectrum[k]     = sum over b of  partial[low, b] * exp(-2 pi i * high * b / radix)

Complex numbers are kept as pairs of float32, which is the axis of size 2 in the shapes below.
"""

import math

import numpy as np


class PowerSpectrum:
    """A function from frames to their windowed power spectra, for one window and FFT size.

    It takes frames of `padded_size` samples, which is the window's length rounded up. The extra ones get no weight.
    """

    def __init__(self, window: np.ndarray, fft_size: int) -> None:
        radix = max(divisor for divisor in range(1, math.isqrt(fft_size) + 1) if fft_size % divisor == 0)
        period = fft_size // radix
        self._radix = radix
        self.padded_size = math.ceil(len(window) / radix) * radix
        padded_window = np.pad(window, (0, self.padded_size - len(window)))

        n = np.arange(self.padded_size).reshape(-1, radix).T[:, None, :]  # [b, 1, a]
        low = np.arange(period // 2 + 1)  # the input is real, so the other half mirrors this one
        first = padded_window[n] * np.exp(-2j * np.pi * low[:, None] * n / fft_size)  # [b, low, a]
        first_pairs = np.stack([first.real, first.imag], axis=2)  # [b, low, 2, a]
        self._first_round = first_pairs.reshape(radix, 2 * len(low), -1).astype(np.float32)

        b = high = np.arange(radix)
        second = np.exp(-2j * np.pi * np.outer(high, b) / radix)
        second_pairs = np.block([[second.real, -second.imag], [second.imag, second.real]])  # [2 * high, 2 * b]
        self._second_round = second_pairs.astype(np.float32)

        # The rounds give the bins out of order, and give some as their mirror images, which have the same power.
        computed_bins = (low[:, None] + period * high).ravel()
        folded_bins = np.minimum(computed_bins, fft_size - computed_bins)
        _, self._row_of_bin = np.unique(folded_bins, return_index=True)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """Turn [padded_size, frames] samples into [fft_size // 2 + 1, frames] powers."""
        radix = self._radix
        num_frames = frames.shape[1]
        samples = frames.reshape(-1, radix, num_frames).swapaxes(0, 1)  # [b, a, frames]
        partial = np.empty((self._first_round.shape[1], radix, num_frames), np.float32)  # [low * 2, b, frames]
        np.matmul(self._first_round, samples, out=partial.swapaxes(0, 1))
        spectrum = self._second_round @ partial.reshape(-1, 2 * radix, num_frames)  # [low, 2 * high, frames]
        pairs = spectrum.reshape(len(spectrum), 2, -1)  # [low, 2, high * frames]
        power = np.einsum("kcn,kcn->kn", pairs, pairs).reshape(-1, num_frames)  # [low * high, frames]
        return power.take(self._row_of_bin, axis=0)
