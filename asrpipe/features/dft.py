"""The power spectrum of many frames at once, as two rounds of small matrix products.

This is one Cooley-Tukey step, with the window and the twiddle factors folded into its matrices. It does more
arithmetic than an FFT, but BLAS does that with the widest vectors, and numpy's FFT does not.
"""

import math

import numpy as np


class PowerSpectrum:
    """Sample n is read as n = parts * a + b. The first round sums over a, and the second over b."""

    def __init__(self, window: np.ndarray, fft_size: int) -> None:
        self._parts = parts = max(d for d in range(1, math.isqrt(fft_size) + 1) if fft_size % d == 0)
        period = fft_size // parts
        self.rows = -(-len(window) // parts) * parts
        """The samples of a frame, with some padding."""
        n = np.arange(self.rows).reshape(-1, parts).T[:, None, :]  # [b, 1, a]
        low = np.arange(period // 2 + 1)  # real input: the other half mirrors this one
        first = np.pad(window, (0, self.rows - len(window)))[n] * np.exp(-2j * np.pi * low[:, None] * n / fft_size)
        self._first = np.stack([first.real, first.imag], axis=2).reshape(parts, 2 * len(low), -1).astype(np.float32)
        second = np.exp(-2j * np.pi * np.outer(np.arange(parts), np.arange(parts)) / parts)
        self._second = np.block([[second.real, -second.imag], [second.imag, second.real]]).astype(np.float32)
        computed = (low[:, None] + period * np.arange(parts)).ravel()
        self._row_of_bin = np.unique(np.minimum(computed, fft_size - computed), return_index=True)[1]

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """[rows, frames] to [fft_size // 2 + 1, frames]."""
        parts, count = self._parts, frames.shape[1]
        middle = np.empty((self._first.shape[1], parts, count), np.float32)
        np.matmul(self._first, frames.reshape(-1, parts, count).swapaxes(0, 1), out=middle.swapaxes(0, 1))
        spectrum = self._second @ middle.reshape(-1, 2 * parts, count)
        pairs = spectrum.reshape(len(spectrum), 2, -1)  # real and imaginary
        return np.einsum("kcn,kcn->kn", pairs, pairs).reshape(-1, count).take(self._row_of_bin, axis=0)
