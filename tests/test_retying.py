"""Alignments at a lower frame rate, and realignment by a first network."""

import socket

import numpy as np
import pytest
import soundfile
from builders import PLAIN, Experiment, asrpipe, edit, finish, own_experiment, tasks_run
from test_hybrid import words_by_kaldi

from asrpipe import Transcriber
from asrpipe.alignment.aligner import Unalignable
from asrpipe.alignment.durations import AlignmentWriter, StateDurations
from asrpipe.alignment.phone_set import THREE_STATES, TWO_STATES, PhoneSet
from asrpipe.config.load import load_config
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.tables import read_table, read_text
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units

REFINED = ("align.subsampling=3", "align.realign_epochs=3", "features.speeds=[1.0, 1.1]", "train.epochs=4")


@pytest.fixture(scope="module")
def refined(hybrid_config):
    experiment = Experiment(hybrid_config, hybrid_config.with_name("exp"))
    experiment.log = experiment.run(*REFINED).err
    return experiment


def random_durations(chance):
    num_phones = chance.integers(1, 12)
    return StateDurations(chance.integers(1, 14, num_phones), chance.geometric(0.6, (num_phones, 3)))


def test_two_states_keep_every_phone_and_stay_near_the_old_times():
    chance = np.random.default_rng(0)
    for _ in range(300):
        old, stretch = random_durations(chance), chance.choice([0.8, 1, 1.1])
        num_frames = int(np.ceil(old.frames.sum() * stretch / 3))
        if num_frames < len(old.phones):
            with pytest.raises(Unalignable):
                old.in_two_states(stretch / 3, num_frames)
            continue
        new = old.in_two_states(stretch / 3, num_frames)
        assert new.frames.sum() == num_frames and new.frames[:, 0].min() >= 1 and new.frames.min() >= 0
        if stretch >= 1:  # then no phone has to make room for another
            old_ends, new_ends = (np.cumsum(durations.frames.sum(axis=1))[:-1] for durations in (old, new))
            assert np.abs(3 * new_ends - stretch * old_ends).max(initial=0) < 1.501


@pytest.mark.parametrize("hmm", [THREE_STATES, TWO_STATES])
def test_durations_become_a_valid_alignment_and_come_back(hmm):
    chance, hmms = np.random.default_rng(1), PhoneSet(Units.characters(["ab"]), hmm).monophones()
    for _ in range(100):
        durations = random_durations(chance)
        if hmm is TWO_STATES:
            durations = durations.in_two_states(1 / 3, -(-durations.frames.sum() // 3))
        transition_ids = AlignmentWriter(hmms)(durations)
        assert hmms.model.is_valid_alignment(transition_ids)
        assert list(map(np.ndarray.tolist, StateDurations.of(hmms.model, transition_ids))) == [
            values.tolist() for values in durations
        ]


def test_it_learns_and_its_arks_have_a_third_of_the_frames(refined):
    assert refined.results()["test", "graph"]["wer"] <= 10
    assert "warm start from" in refined.log and "warning" not in refined.log
    [scp] = refined.folder.glob("logits/test/*.scp")
    for key, frames in read_table(refined.folder / "features/test/utt2num_frames").items():
        assert len(MatrixTable(scp)[key]) == -(-int(frames) // 3)


def test_kaldi_finds_the_same_phones_in_each_copy_as_in_the_networks_alignment(refined, kaldi, tmp_path):
    phones = {}
    for name in ("by_network", "hmms"):
        folder = refined.folder / "align" / name
        kaldi(f"ali-to-phones {folder}/final.mdl ark:{folder}/ali.train.ark ark:{tmp_path}/{name}")
        phones[name] = {key: ids.tolist() for key, ids in read_int_vectors(tmp_path / name)}
    assert len(phones["by_network"]) == 48
    assert phones["hmms"] == phones["by_network"] | {f"sp1.1-{key}": ids for key, ids in phones["by_network"].items()}


def test_kaldi_decodes_the_arks_to_the_same_words(refined, kaldi, tmp_path):
    assert words_by_kaldi(refined, kaldi, tmp_path) == read_text(refined.folder / "decode_graph_test/hyp.txt")


def test_it_exports_streams_and_aligns(refined, tones, tmp_path):
    asrpipe("export", refined.folder, tmp_path / "model")
    key, path = next(iter(read_table(tones / "test/wav.scp").items()))
    words = read_text(tones / "test/text")[key]
    stream = Transcriber(tmp_path / "model", vad=False).stream()
    stream.accept(soundfile.read(path, dtype="float32")[0])
    assert stream.finish().text.split() == words
    asrpipe("align", tmp_path / "model", tones / "test", tmp_path / "times")
    first_word = (tmp_path / "times/words.ctm").read_text().split("\n")[0].split()
    assert [float(time) for time in first_word[2:4]] == pytest.approx([0.09, 0.09 * len(words[0])], abs=0.061)


def test_a_rerun_does_nothing_and_more_epochs_leave_the_first_network_alone(refined, tmp_path):
    copy = refined.copy_to(tmp_path / "copy")
    assert tasks_run(copy.train(*REFINED)) == set()
    assert tasks_run(copy.train(*REFINED, "train.epochs=5")) == {"checkpoints"}


@pytest.mark.parametrize("change", ["align.subsampling=1", "align.realign_epochs=0", "align.pdfs=20"])
def test_other_alignments_are_refused_before_any_is_replaced(refined, change):
    outcome = refined.run(*REFINED, change, status=2)
    assert change.partition("=")[0] in outcome.err and tasks_run(outcome) == set()


def test_realignment_alone_keeps_three_states_and_reports_what_cannot_be_aligned(tmp_path):
    experiment = own_experiment(tmp_path, "hybrid")
    edit(tmp_path / "train/text", "s0-train00", "s0-train00" + " bad" * 40)
    outcome = experiment.run("--stop-stage=3", "align={realign_epochs: 2, subsampling: 1, max_skipped: 0.2}")
    hmms = Hmms.load(experiment.folder / "align/hmms")
    assert hmms.subsampling == 1 and set(hmms.model.topology.values()) == {THREE_STATES}
    assert list(read_table(experiment.folder / "align/hmms/failed.train")) == ["s0-train00"]
    assert "checkpoints" not in tasks_run(outcome) and "align/first_model/checkpoints" in tasks_run(outcome)


def test_the_lm_weights_follow_the_frame_rate_which_must_suit_the_encoder(hybrid_config):
    def load(*overrides):
        loaded = load_config(str(hybrid_config), ["align.subsampling=3", *overrides])
        return loaded.label_subsampling, loaded.decoders["graph"].lm_weights[2]

    assert load() == (3, 2)
    assert load("model.encoder={type: mlp}") == load("align.kaldi_dir=tri1") == (1, 6)


def test_both_networks_are_trained_under_torchrun(hybrid_config, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    torchrun = f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} -m asrpipe"
    experiment = Experiment(hybrid_config, tmp_path / "exp")
    output = finish(experiment.start("--stop-stage=4", "align.realign_epochs=1", *PLAIN, launcher=torchrun.split()))
    assert output.count("2 processes, each on") == 2


def test_training_again_with_other_settings_keeps_the_first_network(refined, tmp_path):
    copy, other = refined.copy_to(tmp_path / "copy"), (*REFINED, "model.encoder={type: gated, dim: 16}")
    copy.train(*other, "--stage=4", "--force")
    assert tasks_run(copy.train(*other)) == set()
    assert "Run from --stage 3" in copy.train(*other, "align.subsampling=1", "--stage=4", "--force", status=2).err


def test_the_first_network_does_without_the_optimizers_of_other_heads(hybrid_config, tmp_path):
    heads = "model.heads.mono={labels: phones, loss: {type: ce}}"
    optimizer = "train.optimizers.top={params: [heads.mono.*]}"
    outcome = Experiment(hybrid_config, tmp_path / "exp").run(
        "--stop-stage=3", "align.realign_epochs=1", heads, optimizer
    )
    assert "align/by_network" in tasks_run(outcome)
