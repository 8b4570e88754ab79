"""Augmentation on mel energies, against the same changes to the waveform."""

import shutil

import numpy as np
import pytest
import soundfile
from builders import asrpipe, tasks_run

from asrpipe.audio.acoustics import generated_noise, simulated_room
from asrpipe.config.features import FeaturesConfig
from asrpipe.config.train import AugmentConfig
from asrpipe.data.augment import Augmenter
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.store import FeatureStore, global_stats
from asrpipe.features.surroundings import Surroundings

RATE = 16000
OPTIONS = FeaturesConfig(num_mel_bins=16, cmvn="none")
NOTHING = {"room": 0, "noise": 0, "telephone": 0, "level": 0}
fbank = FeatureExtractor(OPTIONS)


@pytest.fixture(scope="module")
def speech(shared):
    paths = sorted((shared / "an4/wav/an4_clstk/mjbh").iterdir())[:5]
    return np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths]).astype(np.float32)


@pytest.fixture(scope="module")
def simulated():
    return Surroundings.of(OPTIONS, [], [])


def open_store(finished, options=OPTIONS):
    folder = finished.folder / "features/train"
    return FeatureStore(folder, options, global_stats(folder))


@pytest.mark.parametrize("rt60", [0.2, 0.6])
def test_a_simulated_room_has_its_reverberation_time_and_its_direct_sound(rt60):
    response = simulated_room(np.random.default_rng(0), RATE, rt60, direct_db=3).astype(float)
    assert 10 * np.log10(response[0] ** 2 / (response[1:] ** 2).sum()) == pytest.approx(3, abs=0.01)
    schroeder = 10 * np.log10(np.cumsum(response[:0:-1] ** 2)[::-1] / (response[1:] ** 2).sum())
    seconds_for_30_db = (np.argmax(schroeder < -35) - np.argmax(schroeder < -5)) / RATE
    assert 2 * seconds_for_30_db == pytest.approx(rt60, rel=0.1)


def test_generated_noise_has_unit_power_at_any_rate():
    chance = np.random.default_rng(0)
    for rate in (8000, 16000, 44100) * 10:
        assert np.mean(generated_noise(chance, rate, 0.5) ** 2) == pytest.approx(1, abs=1e-3)


def test_a_room_on_the_energies_is_as_near_to_convolution_as_a_second_such_room(speech, finished):
    chance = np.random.default_rng(0)
    response, twin = (simulated_room(chance, RATE, rt60=0.4, direct_db=0) for _ in range(2))
    convolved, by_twin = (fbank(np.convolve(speech, h)[: len(speech)].astype(np.float32)) for h in (response, twin))
    delayed = np.concatenate([np.zeros(900, np.float32), 50 * response])
    surroundings = Surroundings.of(OPTIONS, [speech], [delayed])
    augmenter = Augmenter(open_store(finished), AugmentConfig(), surroundings)
    ours = np.log(augmenter.reverberate(np.exp(fbank(speech)), surroundings.rooms[0], chance))

    def distance(features):
        return np.abs(features - convolved).mean()

    assert distance(ours) < 1.2 * distance(by_twin) < 0.7 * distance(fbank(speech))
    assert np.abs(np.diff(ours, axis=0)).mean() == pytest.approx(np.abs(np.diff(convolved, axis=0)).mean(), rel=0.2)


def test_a_telephone_on_the_energies_is_like_resampling(speech, finished, simulated):
    soxr = pytest.importorskip("soxr")
    resampled = fbank(soxr.resample(soxr.resample(speech, RATE, 8000), 8000, RATE))
    widest = simulated.telephones[simulated.telephones.sum(axis=1).argmax()]
    augmenter = Augmenter(open_store(finished), AugmentConfig(), simulated)
    ours = np.log(augmenter.attenuate(np.exp(fbank(speech)), widest, np.random.default_rng(0)))
    assert np.abs(ours.mean(axis=0) - resampled.mean(axis=0)).max() < 0.5
    assert np.abs(fbank(speech).mean(axis=0) - resampled.mean(axis=0)).max() > 3


def test_noise_has_its_signal_to_noise_ratio(finished, simulated):
    store = open_store(finished)
    augmenter = Augmenter(store, AugmentConfig(**NOTHING | {"noise": 1}, snr=(7, 7)), simulated)
    for index in range(20):
        clean, noisy = np.exp(store.load(index)), np.exp(augmenter.load(index, (index,)))
        assert 10 * np.log10(clean.sum() / (noisy - clean).sum()) == pytest.approx(7, abs=0.01)


@pytest.mark.parametrize("cmvn", ["speaker", "utterance", "global", "none"])
def test_it_follows_from_the_seed_and_stays_finite(finished, simulated, cmvn):
    store = open_store(finished, FeaturesConfig(num_mel_bins=16, cmvn=cmvn, deltas=1))
    augmenter = Augmenter(store, AugmentConfig(room=0.7, noise=0.7, telephone=0.5, level=1), simulated)
    for index in range(20):
        features = augmenter.load(index, (1, index))
        assert features.shape == store.load(index).shape and features.dtype == np.float32
        assert np.isfinite(features).all()
        assert np.array_equal(features, augmenter.load(index, (1, index)))
        assert not np.array_equal(features, augmenter.load(index, (2, index)))
    assert np.array_equal(Augmenter(store, AugmentConfig(**NOTHING), simulated).load(0, (0,)), store.load(0))


def test_a_speakers_statistics_move_with_the_level(finished, simulated, monkeypatch):
    monkeypatch.setattr("asrpipe.data.augment.LONE_FILE_SHARE", 0)
    store = open_store(finished, FeaturesConfig(num_mel_bins=16, dither=0))
    augmenter = Augmenter(store, AugmentConfig(**NOTHING | {"level": 1}), simulated)
    np.testing.assert_allclose(augmenter.load(3, (0,)), store.load(3), atol=1e-3)


@pytest.fixture
def noises(tmp_path):
    """A short stereo one at another rate, a click, a silent one, and a file that is no sound."""
    folder, chance = tmp_path / "noises", np.random.default_rng(0)
    (folder / "street").mkdir(parents=True)
    soundfile.write(folder / "street/short.FLAC", chance.normal(0, 0.1, (5000, 2)), 44100)
    soundfile.write(folder / "click.wav", chance.normal(0, 0.1, 20), 8000)
    soundfile.write(folder / "silent.wav", np.zeros(8000), 8000)
    (folder / "README.txt").write_text("Noises")
    return folder


def test_a_users_sounds_resume_exactly_may_move_and_may_not_change(experiment, noises, tmp_path):
    def settings(folder):
        return (f"train.augment={{noise: 0.8, noise_dirs: {folder}, room_dirs: {folder}/street}}",)

    assert "silent.wav" in experiment.train(*settings(noises)).err
    broken = experiment.sibling("broken")
    with broken.trainer(*settings(noises)) as trainer, pytest.raises(Exception, match="stopped by a signal"):
        after_step = trainer.triggers.after_step
        trainer.triggers.after_step = lambda step: after_step(step)._replace(stop=step == 5)
        trainer.run()
    with broken.trainer(*settings(noises), "train.workers=1") as trainer:
        trainer.run()
    plain = experiment.sibling("plain")
    plain.train("train.augment=null")
    assert experiment.weights().equal(broken.weights()) and not experiment.weights().equal(plain.weights())

    moved = shutil.move(noises, tmp_path / "moved")
    assert "checkpoints" not in tasks_run(experiment.train(*settings(moved)))
    (moved / "click.wav").unlink()
    assert "the files of train.augment" in experiment.train(*settings(moved), status=2).err


@pytest.mark.parametrize("key", ["train.augment.noise_dirs", "train.augment.room_dirs", "robustness.noise_dirs"])
@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "there is no folder"),
        ({"notes.txt": b"x"}, "has no sound files"),
        ({"a.wav": np.zeros(800), "b.wav": np.full(800, 0.2), "c.wav": np.zeros(0)}, "is silent"),
        ({"a.wav": np.linspace(-0.5, 0.5, 800), "b.wav": b"RIFF is all there is"}, "b.wav"),
    ],
)
def test_a_bad_folder_is_refused_before_training(experiment, tmp_path, key, files, message):
    folder = tmp_path / "sounds"
    for name, content in (files or {}).items():
        folder.mkdir(exist_ok=True)
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            soundfile.write(folder / name, content, 8000 if key.startswith("robustness") else RATE)
    error = experiment.run(f"{key}={folder}", status=2).err.splitlines()[-1]
    assert key in error and message in error and not (experiment.folder / "checkpoints").exists()


def test_other_features_go_without_it(experiment):
    outcome = asrpipe(*experiment.arguments("--stop-stage=4", "train.augment={}", "features.type=mfcc"))
    assert "train.augment is not used" in outcome.err


def test_stale_features_are_not_augmented_as_if_they_were_the_configured_ones(experiment):
    experiment.run("--stop-stage=2", "features={type: mfcc, num_ceps: 16}")
    assert "Run from --stage 1" in experiment.train("--stage=4", "train.augment={}", status=2).err
