"""Simulated noises, rooms and telephones, on the waveform."""

import numpy as np

from asrpipe.audio.recordings import resample

TELEPHONE_RATE = 8000
_DECAY_IN_RT60 = np.log(1000)  # 60 dB of amplitude, in nats


def generated_noise(rng: np.random.Generator, rate: int, seconds: float) -> np.ndarray:
    """Noise of unit power, from a few sources: steady or swelling hiss and rumble, clatter, and tones."""
    length = int(seconds * rate)
    kinds = (_steady, _swelling, _clatter, _tones)
    chosen = rng.choice(len(kinds), rng.integers(1, 4), p=[0.35, 0.3, 0.2, 0.15])
    sources = [_steady(rng, rate, length), *(kinds[kind](rng, rate, length) for kind in chosen)]
    levels = from_decibels(rng.uniform(-15, 0, len(sources)))
    noise = levels @ np.array([source / _rms(source) for source in sources])
    return np.asarray(noise / _rms(noise), np.float32)


def _steady(rng: np.random.Generator, rate: int, length: int) -> np.ndarray:
    """Gaussian noise, with a spectrum between white and brown that has a few humps."""
    octaves = np.log2(np.fft.rfftfreq(length, 1 / rate).clip(min=50))
    humps = np.interp(octaves, np.linspace(octaves[0], octaves[-1], 8), rng.normal(0, 5, 8))
    gains = from_decibels(humps - rng.uniform(0, 6) * octaves)
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(length)) * gains, length)


def _swelling(rng: np.random.Generator, rate: int, length: int) -> np.ndarray:
    changes_per_second = rng.uniform(0.5, 8)
    decibels = rng.normal(0, 6, 2 + int(changes_per_second * length / rate))
    return _steady(rng, rate, length) * from_decibels(curve_through(decibels, length))


def _clatter(rng: np.random.Generator, rate: int, length: int) -> np.ndarray:
    """Bursts that begin at once and die away."""
    envelope = np.zeros(length)
    bursts_per_second = rng.uniform(0.5, 10)
    for start in rng.integers(length, size=1 + int(bursts_per_second * length / rate)):
        decay_samples = rate * np.exp(rng.uniform(np.log(0.002), np.log(0.1)))
        burst = np.exp(-np.arange(min(length - start, int(8 * decay_samples))) / decay_samples)
        envelope[start : start + len(burst)] += from_decibels(rng.normal(0, 6)) * burst
    return _steady(rng, rate, length) * envelope


def _tones(rng: np.random.Generator, rate: int, length: int) -> np.ndarray:
    """Hum, whistles or chirps: a gliding pitch with its first harmonics, which comes and goes."""
    num_points = 2 + int(rng.uniform(0, 15) * length / rate)
    log_pitch = rng.uniform(np.log(50), np.log(rate / 3)) + rng.uniform(0, 0.2) * rng.standard_normal(num_points)
    pitch = np.exp(curve_through(log_pitch, length))
    phase = 2 * np.pi * np.cumsum(pitch) / rate
    harmonics = [rng.random() * np.sin(number * phase) * (number * pitch < rate / 2) for number in range(2, 5)]
    return (np.sin(phase) + sum(harmonics)) * from_decibels(curve_through(rng.normal(0, 10, num_points), length))


def simulated_room(
    rng: np.random.Generator, rate: int, rt60: float, direct_db: float, damping: float = 1
) -> np.ndarray:
    """An impulse response of unit energy: the direct sound, and after a gap a diffuse tail (Polack, 1993).

    The tail falls by 60 dB in `rt60` seconds, and `damping` times as fast at the highest frequencies. The direct sound
    has `direct_db` more energy than the tail.
    """
    times = np.arange(int(rt60 * rate)) / rate
    spectrum = np.fft.rfft(rng.standard_normal(len(times)))
    angles = np.linspace(0, np.pi / 2, len(spectrum))
    low, high = (np.fft.irfft(spectrum * share, len(times)) for share in (np.cos(angles) ** 2, np.sin(angles) ** 2))
    decay = np.exp(-_DECAY_IN_RT60 * times / rt60)
    tail = low * decay + high * decay**damping
    gap = np.zeros(int(rng.uniform(0.001, 0.01) * rate))
    response = np.concatenate([[from_decibels(direct_db)], gap, tail / np.linalg.norm(tail)])
    return (response / np.linalg.norm(response)).astype(np.float32)


def from_direct_sound(response: np.ndarray) -> np.ndarray:
    """A recorded impulse response without the delay before its peak, so that it shifts no label, and of unit energy."""
    response = response[np.abs(response).argmax() :]
    return response / np.linalg.norm(response)


def in_room(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """The samples as they sound through an impulse response, at their own length."""
    size = 1 << (len(samples) + len(response)).bit_length()
    heard = np.fft.irfft(np.fft.rfft(samples, size) * np.fft.rfft(response, size), size)
    return heard[: len(samples)].astype(np.float32)


def with_noise(samples: np.ndarray, noise: np.ndarray, snr: float, rng: np.random.Generator) -> np.ndarray:
    """Add a stretch of the noise, repeated if it is too short, at `snr` decibels below the samples."""
    if not len(samples):
        return samples
    stretch = noise.take(rng.integers(len(noise)) + np.arange(len(samples)), mode="wrap")
    if not stretch.any():  # it fell into a digital pause
        stretch = np.resize(noise[np.flatnonzero(noise)[0] :], len(samples))
    return samples + np.float32(_rms(samples) / _rms(stretch) / from_decibels(snr)) * stretch


def through_telephone(samples: np.ndarray, rate: int) -> np.ndarray:
    """The samples without all that lies above 4 kHz."""
    if rate <= TELEPHONE_RATE:
        return samples
    return resample(resample(samples, rate, TELEPHONE_RATE), TELEPHONE_RATE, rate)


def from_decibels(decibels: np.ndarray | float) -> np.ndarray:
    """A ratio of amplitudes."""
    return 10 ** (np.asarray(decibels) / 20)


def _rms(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(samples, dtype=float))))


def curve_through(points: np.ndarray, length: int) -> np.ndarray:
    """`length` values along straight lines through evenly spaced points."""
    return np.interp(np.arange(length), np.linspace(0, length - 1, len(points)), points)
