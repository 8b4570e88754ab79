"""Putting a training utterance into a room, into noise, on the telephone, or at another level.

It is done on the stored mel energies, so no audio is kept, decoded or transformed again. The energies of unrelated
sounds add up, and only their fine structure is an approximation.
"""

import numpy as np

from asrpipe.config.train import AugmentConfig
from asrpipe.features.recording_cmvn import RecordingCmvn
from asrpipe.features.spectral import EPSILON, FeatureExtractor
from asrpipe.features.store import FeatureStore
from asrpipe.features.surroundings import Surroundings
from asrpipe.features.transforms import as_model_input, cmvn_stats, mean_and_scale

BABBLE_SHARE = 0.25  # of the noises, which are other training utterances
BABBLE_VOICES = (3, 8)
NOISE_COLOUR_DB = 4  # the deviation of the random equaliser on each noise
LEVEL_DB = (-20, 10)
LONE_FILE_SHARE = 0.5  # of the changed utterances, which are normalised as `transcribe` would normalise them


class Augmenter:
    """A loader of a store's utterances as the model's input, each under conditions that follow from a seed."""

    def __init__(self, store: FeatureStore, config: AugmentConfig, surroundings: Surroundings) -> None:
        self._store = store
        self._config = config
        self._surroundings = surroundings
        options = store.config
        self._lone_file_cmvn = RecordingCmvn(
            options, FeatureExtractor(options), store.training_stats, speech_only=False
        )

    def load(self, index: int, seed: tuple[int, ...]) -> np.ndarray:
        config, store = self._config, self._store
        rng = np.random.default_rng(seed)
        is_chosen = rng.random(4) < (config.room, config.noise, config.telephone, config.level)
        if not (is_chosen.any() and store.frames[index]):
            return store.load(index)
        has_room, has_noise, has_telephone, has_level = is_chosen

        clean = store.read(index)
        energies = np.exp(clean)
        if has_room:
            energies = self.reverberate(energies, rng.choice(self._surroundings.rooms), rng)
        if has_noise:
            noise = self._noise(len(energies), rng)
            energies += noise * (energies.mean() / (noise.mean() + EPSILON) / _power_ratio(rng.uniform(*config.snr)))
        gains = np.ones(store.dim, np.float32)
        if has_telephone:
            gains *= rng.choice(self._surroundings.telephones)
        if has_level:
            gains *= _power_ratio(rng.uniform(*LEVEL_DB))
        features = np.log(self.attenuate(energies, gains, rng).clip(min=EPSILON))
        return as_model_input(features, self._normaliser(index, clean, features, rng), store.config)

    def reverberate(self, energies: np.ndarray, room: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Add each frame's echoes to the frames after it. Both arrays are [frames, bins]."""
        num_frames = len(energies)
        size = 1 << (num_frames + len(room)).bit_length()
        spectra = np.fft.rfft(energies.T.astype(float), size) * np.fft.rfft(room.T.astype(float), size)
        direct = energies * room[0]
        heard = np.maximum(np.fft.irfft(spectra, size)[:, :num_frames].T.astype(np.float32), direct + EPSILON)
        # Echoes arrive with random phases, so their energy flickers as that of noise does. The direct sound does not.
        white_noise = self._surroundings.white_noise
        flicker = _stretch_of(white_noise, num_frames, rng) / white_noise.mean(axis=0)
        return heard * flicker ** np.sqrt(1 - (direct / heard).clip(max=1) ** 2)

    def attenuate(self, energies: np.ndarray, gains: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Scale each bin, but not the dither, which is added after any channel."""
        dither = self._store.config.dither**2 * _stretch_of(self._surroundings.white_noise, len(energies), rng)
        return energies * gains + dither * (1 - gains).clip(min=0)

    def _noise(self, num_frames: int, rng: np.random.Generator) -> np.ndarray:
        store, surroundings = self._store, self._surroundings
        if rng.random() < BABBLE_SHARE:
            voices = rng.integers(len(store.keys), size=rng.integers(*BABBLE_VOICES))
            clips = [np.exp(store.read(voice)) for voice in voices if store.frames[voice]]
            clips = [clip / clip.mean() for clip in clips]
        else:
            ends = np.append(0, surroundings.noise_ends)
            clips = [surroundings.noises[ends[clip] : ends[clip + 1]] for clip in rng.integers(len(ends) - 1, size=2)]
        noise = np.zeros((num_frames, store.dim), np.float32)
        for clip in clips:
            noise += rng.random() * _stretch_of(clip, num_frames, rng)
        colour = np.interp(np.linspace(0, 4, store.dim), range(5), rng.normal(0, NOISE_COLOUR_DB, 5))
        return noise * _power_ratio(colour)

    def _normaliser(
        self, index: int, clean: np.ndarray, changed: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray | None:
        """A speaker's stored statistics are those of clean speech, so they must move as this utterance's have."""
        options, stats = self._store.config, cmvn_stats(changed)
        if options.cmvn != "speaker" or rng.random() < LONE_FILE_SHARE:
            return self._lone_file_cmvn.normaliser(stats, stats)
        speaker_mean, speaker_scale = self._store.speaker_normaliser(index)
        clean_mean, clean_scale = mean_and_scale(cmvn_stats(clean), options.norm_vars)
        mean, scale = mean_and_scale(stats, options.norm_vars)
        narrowing = scale / clean_scale
        return np.stack([mean + (speaker_mean - clean_mean) / narrowing, speaker_scale * narrowing])


def _stretch_of(frames: np.ndarray, length: int, rng: np.random.Generator) -> np.ndarray:
    """So many frames from a random place on, starting over where they end."""
    return frames.take(rng.integers(len(frames)) + np.arange(length), axis=0, mode="wrap")


def _power_ratio(decibels: np.ndarray | float) -> np.ndarray:
    return 10 ** (np.asarray(decibels, np.float32) / 10)
