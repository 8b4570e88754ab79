"""Features and audio in the forms that other programs store them in."""

import kaldiio
import numpy as np
import pytest
import soundfile
from builders import asrpipe

from asrpipe.audio import read_segments
from asrpipe.config.load import load_config
from asrpipe.errors import InputError
from asrpipe.features.streams import FeatureStreams
from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.pipeline.experiment import plan_experiment

RAMP = np.arange(-2000, 2000, dtype=np.int16)
FORMS = ["float", "text", "double", "cm", "cm2", "cm2_int16", "cm3", "auto_5rows", "cm_3rows", "single", "ranges"]


def samples_of(folder, channel=None):
    return {key: x for r in read_data_dir(folder).recordings for key, x, _ in read_segments(r, channel)}


@pytest.mark.parametrize("form", FORMS)
def test_every_matrix_form_serves_as_feats_scp(shared, tmp_path, monkeypatch, form):
    monkeypatch.chdir(shared / "kaldi-an4")
    (tmp_path / "feats.scp").write_text((shared / f"kaldi-an4/features/forms/{form}.scp").read_text())
    data = read_data_dir(tmp_path, streams=["feats.scp"])
    expected = dict(kaldiio.load_ark(f"features/forms/{form}.expected.txt"))
    assert expected.keys() == data.speakers.keys()
    for key, matrix in expected.items():
        ours = FeatureStreams(["feats.scp"], data, {}, "")._read("feats.scp", key)
        np.testing.assert_allclose(ours, matrix, rtol=1e-5, atol=1e-4)
    asrpipe("validate", tmp_path, status=2 * (form == "ranges"))  # whose matrices differ in width


@pytest.mark.parametrize(("name", "channels"), [("chan3", 1), ("stereo", 2)])
def test_sphere(shared, tmp_path, name, channels):
    raw = (path := shared / f"formats/sphere/{name}.sph").read_bytes()
    (tmp_path / "wav.scp").write_text(f"a {path}")
    expected = np.frombuffer(raw[1024:], "<i2" if b"byte_format -s2 01" in raw else ">i2").reshape(-1, channels)
    np.testing.assert_array_equal(samples_of(tmp_path, channels - 1)["a"], expected[:, -1])


def test_audio_in_an_archive_of_kaldis(tmp_path, kaldi):
    for key, step in {"a": 1, "b": -1}.items():
        soundfile.write(tmp_path / f"{key}.wav", RAMP[::step], 16000)
    kaldi(f"cd {tmp_path}; printf 'a a.wav\\nb b.wav\\n' | wav-copy scp:- ark,scp:wav.ark,wav.scp")
    assert {key: x.tolist() for key, x in samples_of(tmp_path).items()} == {
        "a": RAMP.tolist(),
        "b": RAMP[::-1].tolist(),
    }


@pytest.mark.parametrize(
    "options",
    [{}, {"write_function": "soundfile"}, {"write_function": "soundfile", "write_kwargs": {"format": "flac"}}],
)
def test_audio_in_an_archive_of_kaldiios(tmp_path, options):
    kaldiio.save_ark(f"{tmp_path}/wav.ark", dict.fromkeys("ab", (16000, RAMP)), f"{tmp_path}/wav.scp", **options)
    assert [x.tolist() for x in samples_of(tmp_path).values()] == [RAMP.tolist()] * 2
    assert "Done 2" in asrpipe("features", tmp_path, tmp_path / "out", "--nj=1").out


def test_numpy_entries(tmp_path):
    matrices = {"a": np.eye(3, 2), "b": np.asfortranarray(np.arange(6, dtype=np.float16).reshape(2, 3))}
    kaldiio.save_ark(f"{tmp_path}/x.ark", matrices, write_function="numpy")
    assert {k: m.tolist() for k, m in read_matrices(f"ark:{tmp_path}/x.ark")} == {
        k: m.tolist() for k, m in matrices.items()
    }


@pytest.mark.parametrize(("kind", "table"), [("pickle", "wav.scp"), ("pickle", "feats.scp"), ("numpy", "feats.scp")])
def test_pickles_are_never_opened(tmp_path, kind, table):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    kaldiio.save_ark(f"{tmp_path}/x.ark", {"a": np.array([[Trap()]])}, f"{tmp_path}/{table}", write_function=kind)
    assert "pickled" in asrpipe("validate", tmp_path, status=2).out and not (tmp_path / "sprung").exists()


def test_a_recording_is_decoded_once_for_all_its_segments(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile(RAMP, 8), 16000)
    (tmp_path / "wav.scp").write_text(f"r echo >> {tmp_path}/runs; cat {tmp_path}/a.wav |")
    (tmp_path / "segments").write_text("".join(f"u{n} r 0.{n} 1.{n}\n" for n in range(9)))
    asrpipe("features", tmp_path, tmp_path / "out", "--nj=1")
    assert (tmp_path / "runs").read_text() == "\n"


def test_a_kaldi_conf_gives_kaldis_features(tones, tmp_path, kaldi):
    conf = tmp_path / "mfcc_hires.conf"
    conf.write_text(
        "# hires\n--use-energy=false  # C0\n--num-mel-bins=40\n--num-ceps=40\n"
        "--high-freq=-400\n--dither=0\n--allow-downsample=true\n"
    )
    asrpipe("features", tones / "dev", tmp_path, f"conf={conf}", "--nj=1")
    kaldi(f"compute-mfcc-feats --config={conf} scp:{tones}/dev/wav.scp ark:{tmp_path}/kaldi.ark")
    ours = dict(read_matrices(f"scp:{tmp_path}/feats.scp"))
    for key, expected in read_matrices(f"ark:{tmp_path}/kaldi.ark"):
        np.testing.assert_allclose(ours[key], expected, atol=0.02)


def test_a_conf_replaces_the_bases_options_but_not_the_keys_beside_it(tmp_path):
    (conf := tmp_path / "fbank.conf").write_text("--sample-frequency=8000\n--dither=0.5\n")
    features = load_config("demo", [f"features.conf={conf}", "features.dither=0"]).features
    assert (features.sample_frequency, features.num_mel_bins, features.dither, len(features.speeds)) == (8000, 23, 0, 3)
    conf.write_text("--dither=0\n--num-mel-bin=40\n")
    with pytest.raises(InputError, match=r"fbank\.conf:2: .* 'num-mel-bins'"):
        load_config("demo", [f"features.conf={conf}"])


@pytest.mark.parametrize(
    ("rates", "settings", "expected"),
    [([8000, 8000], [], 8000), ([8000, 44100], [], 16000), ([8000], ["features.sample_frequency=16000"], 16000)],
)
def test_telephone_speech_is_not_upsampled_unless_asked(tmp_path, rates, settings, expected):
    for number, rate in enumerate(rates):
        soundfile.write(tmp_path / f"{number}.wav", RAMP, rate)
    (tmp_path / "wav.scp").write_text("".join(f"u{number} {number}.wav\n" for number in range(len(rates))))
    config = load_config("hybrid", [f"data.train={tmp_path}", f"data.dev={tmp_path}", *settings])
    assert plan_experiment(config).config.features.sample_frequency == expected
