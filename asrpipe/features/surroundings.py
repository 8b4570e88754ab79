"""Noises, rooms and telephone channels as mel energies, the form in which augmentation applies them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from asrpipe.audio.acoustics import from_direct_sound, generated_noise, simulated_room
from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import check_version
from asrpipe.features.spectral import FeatureExtractor, mel_filters

SURROUNDINGS_VERSION = 1
_FILE = "surroundings.npz"

GENERATED_NOISES = 100
GENERATED_SECONDS = 4
SIMULATED_ROOMS = 100
RT60_RANGE = (0.15, 0.8)  # in seconds
DIRECT_DB_RANGE = (-6, 10)
MAX_ECHO_SECONDS = 1.0
TELEPHONES = 20
WHITE_NOISE_SECONDS = 20
_SPECTRUM_SIZE = 4096  # of the FFTs that measure a room or a channel


@dataclass(frozen=True)
class Surroundings:
    """All that augmentation draws from, for one set of fbank options. No value is a logarithm."""

    noises: np.ndarray  # [frames, bins]: one clip after another
    noise_ends: np.ndarray  # [clips]
    rooms: np.ndarray  # [rooms, frames, bins]: the energy that arrives in each frame from the direct sound on
    telephones: np.ndarray  # [channels, bins]: the share of the energy that passes
    white_noise: np.ndarray  # [frames, bins], of unit variance

    @classmethod
    def of(cls, options: ExtractionConfig, noises: Iterable[np.ndarray], responses: Iterable[np.ndarray]) -> Self:
        """Measure recorded noises and impulse responses. Where there are none, simulated ones serve."""
        rng, rate = np.random.default_rng(0), options.sample_frequency
        energies = FeatureExtractor(options.model_copy(update={"use_log_fbank": False, "dither": 0.0}))
        filters = mel_filters(options, _SPECTRUM_SIZE)
        filters /= filters.sum(axis=0)

        def noise_energies(samples: np.ndarray) -> np.ndarray:
            return energies(np.resize(samples, max(len(samples), rate)))  # a click is shorter than a frame

        def random_room() -> np.ndarray:
            return simulated_room(rng, rate, rng.uniform(*RT60_RANGE), rng.uniform(*DIRECT_DB_RANGE), rng.uniform(1, 2))

        clips = [noise_energies(samples) for samples in noises]
        if not clips:
            clips = [energies(generated_noise(rng, rate, GENERATED_SECONDS)) for _ in range(GENERATED_NOISES)]
        rooms = [_room_energies(from_direct_sound(response), options, filters) for response in responses]
        if not rooms:
            rooms = [_room_energies(random_room(), options, filters) for _ in range(SIMULATED_ROOMS)]
        telephones = [_telephone_response(rng, rate) @ filters for _ in range(TELEPHONES)]
        return cls(
            noises=np.concatenate([clip / clip.mean() for clip in clips]),
            noise_ends=np.cumsum([len(clip) for clip in clips]),
            rooms=np.array(rooms, np.float32),
            telephones=np.array(telephones, np.float32),
            white_noise=energies(rng.standard_normal(WHITE_NOISE_SECONDS * rate, np.float32)),
        )

    def save(self, folder: Path) -> None:
        np.savez(folder / _FILE, version=SURROUNDINGS_VERSION, **vars(self))

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / _FILE) as stored:
            arrays = dict(stored)
        check_version(int(arrays.pop("version")), SURROUNDINGS_VERSION, folder / _FILE)
        return cls(**arrays)


def _room_energies(response: np.ndarray, options: ExtractionConfig, filters: np.ndarray) -> np.ndarray:
    """Cut an impulse response into frame shifts, of which the first is centred on the direct sound."""
    shift = options.window_shift
    num_frames = 1 + int(MAX_ECHO_SECONDS * 1000 / options.frame_shift)
    padded = np.pad(response, (shift // 2, num_frames * shift))
    blocks = padded[: num_frames * shift].reshape(num_frames, shift)
    return np.abs(np.fft.rfft(blocks, _SPECTRUM_SIZE)) ** 2 @ filters


def _telephone_response(rng: np.random.Generator, rate: int) -> np.ndarray:
    """The power response of a channel that ends between 3.4 and 4 kHz. Half of them also lack the bass."""
    hertz = np.fft.rfftfreq(_SPECTRUM_SIZE, 1 / rate)
    top = rng.uniform(3400, 4000)
    bottom = rng.choice([0, rng.uniform(100, 350)])
    return np.interp(hertz, [top - 200, top], [1, 0]) / (1 + (bottom / hertz.clip(min=1)) ** 6)
