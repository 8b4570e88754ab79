import kaldi_native_fbank
import kaldiio
import numpy as np
import pytest
import soundfile
from builders import asrpipe, make_data_dir

from asrpipe.config.features import ExtractionConfig, FeaturesConfig
from asrpipe.features.spectral import FeatureExtractor
from asrpipe.features.store import FeatureStore, finish_store, global_stats
from asrpipe.features.summary import summarise
from asrpipe.features.transforms import add_deltas
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.tables import read_table

FIXTURES = {
    "fbank40": "num_mel_bins=40",
    "fbank80": "num_mel_bins=80",
    "mfcc13": "type=mfcc",
    "mfcc40": "type=mfcc use_energy=false num_mel_bins=40 num_ceps=40 low_freq=20 high_freq=-400",
}


def assert_match(ours, ark, tolerance=1e-2):
    theirs = dict(kaldiio.load_ark(str(ark)))
    assert sorted(ours) == sorted(theirs)
    for key, matrix in theirs.items():
        assert ours[key].shape == matrix.shape
        np.testing.assert_allclose(ours[key], matrix, atol=tolerance, rtol=0)


@pytest.fixture
def fixtures(shared, monkeypatch):
    monkeypatch.chdir(shared / "kaldi-an4")
    return shared / "kaldi-an4/features"


@pytest.mark.parametrize("name", FIXTURES)
def test_features_and_deltas_equal_kaldis(fixtures, tmp_path, name):
    asrpipe("features", fixtures, tmp_path, "dither=0", "--nj=1", *FIXTURES[name].split())
    ours = dict(kaldiio.load_scp(str(tmp_path / "feats.scp")))
    assert_match(ours, fixtures / f"{name}.ark")
    assert_match({key: add_deltas(matrix, 2) for key, matrix in ours.items()}, fixtures / f"{name}.deltas.ark")


def summaries(folder, config):
    return [summary for ark in folder.glob("*.ark") for summary in summarise(ark, config.dim, 2)]


@pytest.mark.parametrize(("norm_vars", "answer"), [(False, "cmn"), (True, "cmvn")])
def test_speaker_cmvn_equals_kaldis(fixtures, tmp_path, norm_vars, answer):
    config = FeaturesConfig(num_mel_bins=40, dither=0, norm_vars=norm_vars)
    asrpipe("features", fixtures, tmp_path, "dither=0", "num_mel_bins=40", "--nj=1")
    finish_store(tmp_path, summaries(tmp_path, config), read_table(fixtures / "utt2spk"), config.stored)
    store = FeatureStore(tmp_path, config, global_stats(tmp_path))
    assert_match({key: store.load(index) for index, key in enumerate(store.keys)}, fixtures / f"fbank40.{answer}.ark")


@pytest.mark.parametrize("cmvn", ["utterance", "global"])
def test_the_other_kinds_of_cmvn(tones, tmp_path, cmvn):
    config = FeaturesConfig(cmvn=cmvn)
    asrpipe("features", tones / "dev", tmp_path, "--nj=1")
    finish_store(tmp_path, summaries(tmp_path, config), read_table(tones / "dev/utt2spk"), config.stored)
    plain = list(MatrixTable(tmp_path / "feats.scp").values())
    pool = np.concatenate(plain) if cmvn == "global" else plain[1]
    ours = FeatureStore(tmp_path, config, global_stats(tmp_path)).load(1)
    np.testing.assert_allclose(ours, (plain[1] - pool.mean(axis=0)) / pool.std(axis=0), atol=1e-3)


@pytest.mark.parametrize(
    "options",
    [
        "fbank snip_edges=false window_type=hamming use_energy=true",
        "fbank window_type=blackman use_energy=true raw_energy=false htk_compat=true energy_floor=1e8",
        "fbank window_type=rectangular remove_dc_offset=false round_to_power_of_two=false",
        "fbank window_type=sine use_power=false preemphasis_coefficient=0 frame_length=32 frame_shift=8",
        "mfcc window_type=hanning htk_compat=true use_energy=false cepstral_lifter=0",
        "mfcc htk_compat=true snip_edges=false frame_length=10 frame_shift=30 low_freq=100 high_freq=4000",
    ],
)
def test_every_option_against_real_kaldi(fixtures, kaldi, tmp_path, options):
    kind, *settings = options.split()
    flags = " ".join(f"--{setting.replace('_', '-')}" for setting in settings)
    kaldi(f"compute-{kind}-feats --dither=0 {flags} scp:{fixtures}/wav.scp ark:{tmp_path}/kaldi.ark")
    asrpipe("features", fixtures, tmp_path, "--nj=1", "dither=0", f"type={kind}", *settings)
    assert_match(MatrixTable(tmp_path / "feats.scp"), tmp_path / "kaldi.ark")


@pytest.mark.parametrize("snip_edges", [True, False])
@pytest.mark.parametrize("length", [0, 39, 40, 199, 200, 279, 280, 10_360, 10_440, 30_000])
def test_any_length_at_8_khz_against_kaldi_native_fbank(length, snip_edges):
    samples = np.random.default_rng(length).normal(500, 1000, length).astype(np.float32)
    options = kaldi_native_fbank.FbankOptions()
    options.frame_opts.dither, options.frame_opts.snip_edges, options.frame_opts.samp_freq = 0, snip_edges, 8000
    oracle = kaldi_native_fbank.OnlineFbank(options)
    oracle.accept_waveform(8000, samples)
    oracle.input_finished()
    expected = np.array([oracle.get_frame(frame) for frame in range(oracle.num_frames_ready)]).reshape(-1, 23)
    ours = FeatureExtractor(ExtractionConfig(dither=0, snip_edges=snip_edges, sample_frequency=8000))(samples)
    np.testing.assert_allclose(ours, expected, atol=1e-2)


def test_dither_is_as_loud_as_kaldis(kaldi, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(160_000), 16000)
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/silence.wav\n")
    kaldi(f"compute-fbank-feats scp:{tmp_path}/wav.scp ark:{tmp_path}/kaldi.ark")
    asrpipe("features", tmp_path, tmp_path)
    theirs = dict(kaldiio.load_ark(str(tmp_path / "kaldi.ark")))["a"]
    np.testing.assert_allclose(MatrixTable(tmp_path / "feats.scp")["a"].mean(axis=0), theirs.mean(axis=0), atol=0.2)


def test_the_number_of_jobs_changes_nothing(tones, tmp_path):
    for jobs in "12":
        asrpipe("features", tones / "train", tmp_path / jobs, "--nj", jobs, "compress=true")
    arks = [{path.name: path.read_bytes() for path in (tmp_path / jobs).glob("*.ark")} for jobs in "12"]
    assert arks[0] == arks[1] and len(arks[0]) > 1


def test_other_rates_are_resampled_and_said_to_be(tmp_path):
    for rate in (8000, 16000):
        soundfile.write(tmp_path / f"{rate}.wav", 0.5 * np.sin(np.arange(rate) / rate * 2 * np.pi * 1000), rate)
    (tmp_path / "wav.scp").write_text("narrow 8000.wav\nwide 16000.wav\n")
    assert "8000 Hz was resampled" in asrpipe("features", tmp_path, tmp_path / "out", "--nj=1").err
    narrow, wide = MatrixTable(tmp_path / "out/feats.scp").values()
    np.testing.assert_allclose(narrow[5:-5].max(axis=1), wide[5:-5].max(axis=1), atol=0.02)


def test_a_failure_leaves_the_earlier_features(tmp_path):
    data = make_data_dir(tmp_path / "data", 3, seed=0)
    asrpipe("features", data, tmp_path / "out", "--nj=1")
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    (data / "s1-data01.wav").write_bytes(b"not audio")
    assert "wav.scp:2: recording s1-data01" in asrpipe("features", data, tmp_path / "out", "--nj=2", status=2).err
    assert {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before
