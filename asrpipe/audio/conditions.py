"""The conditions under which a model's robustness is tested."""

import zlib

import numpy as np

from asrpipe.audio.acoustics import (
    from_direct_sound,
    generated_noise,
    in_room,
    simulated_room,
    through_telephone,
    with_noise,
)
from asrpipe.audio.sound_folders import SoundFolders
from asrpipe.config.robustness import RobustnessConfig

CONDITIONS = ("clean", "noise", "telephone", "room")
MAX_GENERATED_SECONDS = 20  # under a longer utterance, the noise repeats


def sound_folders(config: RobustnessConfig) -> tuple[SoundFolders, SoundFolders]:
    """The recorded noises, and the recorded rooms."""
    return (
        SoundFolders(config.noise_dirs, "robustness.noise_dirs"),
        SoundFolders(config.room_dirs, "robustness.room_dirs"),
    )


def condition_titles(config: RobustnessConfig) -> dict[str, str]:
    """What each condition is called in a table."""
    noise = "recorded noise" if config.noise_dirs else "generated noise"
    room = "recorded rooms" if config.room_dirs else f"a room of {config.rt60:g} s"
    return dict(zip(CONDITIONS, ["clean", f"{noise} at {config.snr:g} dB", "through 8 kHz", room], strict=True))


class Conditions:
    """A function from an utterance's samples at `rate` to its samples under each condition.

    What it draws follows from the utterance's id, so that every model hears the same.
    """

    def __init__(self, config: RobustnessConfig, rate: int) -> None:
        self._config = config
        self._rate = rate
        noises, rooms = sound_folders(config)
        self._noises = list(noises.read(rate))
        self._rooms = [from_direct_sound(response) for response in rooms.read(rate)]

    def __call__(self, utterance: str, samples: np.ndarray) -> dict[str, np.ndarray]:
        seed = zlib.crc32(utterance.encode())
        noise_rng, room_rng = np.random.default_rng(seed).spawn(2)
        return {
            "clean": samples,
            "noise": with_noise(samples, self._noise(noise_rng, len(samples)), self._config.snr, noise_rng),
            "telephone": through_telephone(samples, self._rate),
            "room": in_room(samples, self._room(room_rng)),
        }

    def _noise(self, rng: np.random.Generator, length: int) -> np.ndarray:
        if self._noises:
            return self._noises[rng.integers(len(self._noises))]
        return generated_noise(rng, self._rate, min(1 + length // self._rate, MAX_GENERATED_SECONDS))

    def _room(self, rng: np.random.Generator) -> np.ndarray:
        if self._rooms:
            return self._rooms[rng.integers(len(self._rooms))]
        return simulated_room(rng, self._rate, self._config.rt60, direct_db=0)
