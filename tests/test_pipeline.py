import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import kaldiio
import numpy as np
import pytest
import soundfile
from builders import LEXICON, Experiment, asrpipe, edit, make_data_dir, own_experiment, tasks_run, write_unigram_lm
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asrpipe.config.load import load_config
from asrpipe.kaldi.tables import read_symbols, read_text
from asrpipe.lang.units import Units
from asrpipe.pipeline.stages import features as features_stage

ROOT = Path(__file__).parents[1]
EPOCHS = "train.epochs=8"


@pytest.fixture
def copy(finished, tmp_path):
    return finished.copy_to(tmp_path / "exp")


def test_audio_in_wer_out(finished, tones):
    results = finished.results()
    assert set(results) == {(name, decoder) for name in ("dev", "test") for decoder in ("graph", "greedy")}
    row = results["test", "graph"]
    assert row["wer"] < 20 and row["unit"] == "word"
    assert (row["lm_weight"], row["word_penalty"]) == tuple(
        results["dev", "graph"][k] for k in ("lm_weight", "word_penalty")
    )
    rescored = asrpipe("score", tones / "test/text", finished.folder / "decode_graph_test/hyp.txt", "--json")
    assert json.loads(rescored.out).items() <= row.items()
    assert f"{row['wer']:.2f}" in (finished.folder / "RESULTS.md").read_text()
    assert finished.checkpoint()["step"] == finished.logged("train_epoch")[-1]["num_updates"]


def test_the_run_is_recorded(finished):
    assert load_config(str(finished.folder / "config.yaml")).train.epochs == 8
    run = json.loads((finished.folder / "log/runs.jsonl").read_text().splitlines()[0])
    assert run["command"] and {"asrpipe", "torch", "python"} <= run["versions"].keys()


def test_arks_hold_log_probabilities_that_kaldiio_and_kaldi_read(finished, kaldi, tmp_path):
    folder = finished.folder / "logits/test"
    matrices = dict(kaldiio.load_scp(str(folder / "logits_test_ep008_ctc.scp")))
    frames = read_text(finished.folder / "features/test/utt2num_frames")
    assert {key: m.shape for key, m in matrices.items()} == {k: (-(-int(n) // 3), 6) for k, [n] in frames.items()}
    np.testing.assert_allclose(np.exp(np.concatenate(list(matrices.values()))).sum(axis=1), 1, atol=1e-4)
    kaldi(f"copy-matrix ark:{folder}/logits_test_ep008_ctc.ark ark:{tmp_path}/copy.ark")
    assert (tmp_path / "copy.ark").read_bytes() == (folder / "logits_test_ep008_ctc.ark").read_bytes()


def test_a_second_run_does_nothing_even_in_another_place(copy):
    outcome = copy.run(EPOCHS, "--nj=2", "train.log_every=3", "valid.mode=async")
    assert tasks_run(outcome) == set() and "| test | graph" in outcome.out


def test_another_lm_only_rebuilds_the_graph_decodes_and_scores(copy, tmp_path):
    write_unigram_lm(tmp_path / "no_bad.arpa", ["ab", "cd", "ca"])
    arguments = (EPOCHS, f"lang.lm={tmp_path}/no_bad.arpa")
    told = copy.run(*arguments, "--dry-run").out
    assert "graph_graph: would run: changed: lm" in told and "checkpoints: up to date" in told
    assert tasks_run(copy.run(*arguments)) == {"graph_graph", "decode_graph_dev", "decode_graph_test", "scoring"}
    assert "bad" not in (copy.folder / "decode_graph_test/hyp.txt").read_text()


def test_another_test_set_leaves_the_weights_and_may_lack_text(copy, tmp_path):
    (make_data_dir(tmp_path / "new", 2, seed=9) / "text").unlink()
    outcome = copy.run(EPOCHS, f"data.test=[{tmp_path}/new]")
    assert "checkpoints" not in tasks_run(outcome) and "new has no transcripts" in outcome.out
    assert len(read_text(copy.folder / "decode_graph_new/hyp.txt")) == 2
    assert {name for name, _ in copy.results()} == {"dev"}


def test_a_ready_graph_is_used_and_one_for_other_units_refused(finished, copy, experiment, tmp_path):
    copy.run(EPOCHS, f"lang.graph={finished.folder}/graph_graph")
    assert copy.results() == finished.results()
    (tmp_path / "lexicon").write_text(LEXICON)
    other = experiment.sibling("other")
    refusal = other.run(f"lang.graph={finished.folder}/graph_graph", f"lang.lexicon={tmp_path}/lexicon", status=2)
    assert "not the model's 5 units" in refusal.err and not other.folder.exists()


def test_a_variant_starts_at_training(finished, experiment):
    assert tasks_run(experiment.train("seed=1", "train.epochs=1")) == {"checkpoints"}


def test_phone_units_give_words_by_graph_and_phones_by_greedy(experiment, tmp_path):
    (tmp_path / "lexicon").write_text(LEXICON)
    experiment.run(EPOCHS, f"lang.lexicon={tmp_path}/lexicon")
    graph, greedy = (experiment.results()["test", decoder] for decoder in ("graph", "greedy"))
    assert (graph["unit"], greedy["unit"]) == ("word", "phone")
    assert graph["wer"] < 20 and greedy["wer"] < 20 and greedy["words"] >= 2 * graph["words"]


def test_subword_units_with_every_decoder(experiment, tmp_path):
    (tmp_path / "few").write_text("ab\ncd\nca\n")
    keys = {"lm": "nbest: 3", "plain": "lm_order: 0", "few": f"lexicon: {tmp_path}/few"}
    decoders = [f"decoders.{name}={{type: prefix, {key}}}" for name, key in keys.items()]
    experiment.run(EPOCHS, "lang.units=subword", "lang.subwords=9", *decoders)
    assert any(len(piece) > 1 for piece in Units.load(experiment.folder / "lang/units").symbols[1:])
    assert max(experiment.results()["test", name]["wer"] for name in ("graph", "greedy", "lm", "plain")) < 25
    assert "bad" not in (experiment.folder / "decode_few_test/hyp.txt").read_text()
    best, ranked = (read_text(experiment.folder / "decode_lm_test" / name) for name in ("hyp.txt", "nbest.txt"))
    assert all(ranked[f"{key}-1"] == words != ranked.get(f"{key}-2") for key, words in best.items())


def test_every_decoder_times_its_words(copy):
    """Each letter and each pause lasts 0.09 s."""
    copy.run(EPOCHS, "decoders.prefix.type=prefix", "decoders.graph.skip_blanks=0.9")
    for decoder in ("graph", "greedy", "prefix"):
        ends = {}
        for key, _, start, duration, word, confidence in map(
            str.split, (copy.folder / f"decode_{decoder}_test/hyp.ctm").read_text().splitlines()
        ):
            begins = ends.get(key, 0) + 0.09
            ends[key] = begins + 0.09 * len(word)
            assert (float(start), float(start) + float(duration)) == pytest.approx((begins, ends[key]), abs=0.125)
            assert 0 < float(confidence) <= 1
        assert len(ends) == 6


def test_rescoring_and_the_decode_command_on_our_own_logits(copy, tmp_path):
    unigrams = "".join(
        f"{-99 if word == 'bad' else -0.7} {word}\n" for word in ("<s>", "</s>", "ab", "cd", "ca", "bad")
    )
    (tmp_path / "lm").write_text(f"\\data\\\nngram 1=6\n\\1-grams:\n{unigrams}\\end\\\n")
    folder, scp = copy.folder / "decode_graph_test", copy.folder / "logits/test/logits_test_ep008_ctc.scp"
    asrpipe("decode", copy.folder / "graph_graph", f"scp:{scp}", tmp_path / "out", "--acoustic-scale=1.4")
    assert (tmp_path / "out/hyp.txt").read_text() == (folder / "hyp.txt").read_text()
    assert all((folder / name).exists() for name in ("lat.1.gz", "oracle_wer", "scoring_kaldi/best_wer"))
    assert "bad" in (folder / "hyp.txt").read_text()
    copy.run(EPOCHS, f"decoders.graph={{rescore_lm: {tmp_path}/lm, lm_weights: 1, beam: 40, lattice_beam: 40}}")
    assert "bad" not in (folder / "hyp.txt").read_text()
    again = asrpipe("lattice", "rescore", folder, tmp_path / "again", "--lms", tmp_path / "lm", tmp_path / "lm")
    assert "these lattices were rescored" in again.err


def test_a_later_stage_builds_what_is_missing_and_warns_of_what_is_stale(own):
    assert {"data/train", "features/dev", "lang/units"} <= tasks_run(own.run("--stage", "lang", "--stop_stage", "2"))
    assert not (own.folder / "checkpoints").exists()
    outcome = own.run("features.num_mel_bins=20", "--stage=4", "train.epochs=1")
    assert "features/train is stale" in outcome.err and "features.num_mel_bins (16 -> 20)" in outcome.err
    assert own.checkpoint()["config"]["features"]["num_mel_bins"] == 16


def test_force_reruns_only_the_selected_stages(copy):
    assert tasks_run(copy.run(EPOCHS, "--stage=5", "--stop-stage=5", "--force")) == {"logits/dev", "logits/test"}


def test_a_dry_run_writes_nothing(own, tmp_path):
    told = own.run("--dry-run").out
    assert "data/train: would run: no output yet" in told and "checkpoints: would run after" in told
    assert not own.folder.exists() and not (tmp_path / "cache").exists()


def test_a_replaced_recording_recomputes_its_own_shard(own, tmp_path):
    own.run("--stop-stage=1")
    shards = set(tmp_path.glob("cache/feature_shards/*/feats.ark"))
    soundfile.write(tmp_path / "dev/s0-dev00.wav", np.zeros(8000), 16000)
    assert tasks_run(own.run("--stop-stage=1")) == {"data/dev", "features/dev"}
    assert len(set(tmp_path.glob("cache/feature_shards/*/feats.ark")) - shards) == 1
    assert read_text(own.folder / "features/dev/utt2num_frames")["s0-dev00"] == ["48"]


def test_speed_perturbation_is_for_training_only(own):
    own.run("--stop-stage=1", "features.speeds=[0.9, 1.0]")
    frames = read_text(own.folder / "features/train.sp/utt2num_frames")
    assert int(*frames["sp0.9-s0-train00"]) == pytest.approx(int(*frames["s0-train00"]) / 0.9, abs=1.5)
    assert len(frames) == 24 and len(read_text(own.folder / "features/dev/utt2num_frames")) == 12


def test_neither_an_interrupted_nor_a_truncated_output_passes_for_finished(own, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(features_stage, "finish_store", interrupt)
        own.run("--stop-stage=1", status=1)
    assert "features/train" in tasks_run(own.run("--stop-stage=1"))
    ark = own.folder / "features/dev/feats.1.ark"
    whole = ark.read_bytes()
    os.truncate(ark, 100)
    assert tasks_run(own.run("--stop-stage=1")) == {"features/dev"}
    assert ark.read_bytes() == whole


@pytest.mark.parametrize(
    ("damage", "override", "message"),
    [
        ("rm test/s0-test00.wav", "", "test/wav.scp:1: recording s0-test00"),
        ("echo junk > test/s1-test01.wav", "", "test/wav.scp:2: recording s1-test01"),
        ("sed -i '1s/ .*/ false |/' test/wav.scp", "", "test/wav.scp: recording s0-test00 (false |) failed"),
        (": > test/wav.scp", "", "has no utterances"),
        ("rm dev/text", "", "data.dev:"),
        ("", "data.test=[nowhere]", "data.test:"),
        ("", "data.test=[elsewhere/dev]", "would both be known as 'dev'"),
        ("", "lang.lm=nowhere.arpa", "lang.lm: there is no file"),
        ("echo junk > lm", "lang.lm=lm", "not an ARPA file"),
        ("echo 'AB A B\nCD C D\nBAD B\nCA C' > lexicon", "lang.lexicon=lexicon", "letter case"),
        ("", "features.num_mel_bins=300", "num_mel_bins"),
        ("", "train.best_metric=los", "Did you mean 'loss'?"),
        ("", "device=cuda:99", "needs 100 GPU(s)"),
        ("", "--stage=9", "expected 0 to 7"),
    ],
)
def test_bad_input_is_refused_before_training(own, tmp_path, monkeypatch, damage, override, message):
    monkeypatch.chdir(tmp_path)
    subprocess.run(damage, shell=True, check=True)
    assert message in own.run(*filter(None, [override]), status=2).err.splitlines()[-1]
    assert not (own.folder / "checkpoints").exists()


def test_tensorboard_has_curves_config_samples_a_picture_and_the_results(experiment):
    experiment.run("valid.samples=2")
    events = EventAccumulator(str(experiment.folder / "tensorboard")).Reload()
    steps = [record["step"] for record in experiment.logged("valid")]
    assert [e.step for e in events.Scalars("valid/loss")] == [e.step for e in events.Scalars("train/loss")] == steps
    texts = {tag: events.Tensors(tag)[-1].tensor_proto.string_val[0] for tag in ("config", "valid/samples", "results")}
    assert (
        b"num_mel_bins: 16" in texts["config"] and b"s0-dev00" in texts["valid/samples"] and b"%WER" in texts["results"]
    )
    cer = experiment.results()["test", "greedy"]["cer"]
    assert events.Scalars("results/test/greedy/cer")[-1].value == pytest.approx(cer) and b"%CER" in texts["results"]
    assert events.Images("valid/posteriors")[-1].encoded_image_string.startswith(b"\x89PNG")


def test_evaluate_repeats_the_experiments_results(copy):
    done = subprocess.run(
        [sys.executable, "-m", "asrpipe.evaluate", copy.folder / "checkpoints/final.pt"], capture_output=True
    )
    assert done.returncode == 0, done.stderr
    assert Experiment(None, copy.folder / "evaluate_final").results() == copy.results()


def test_evaluate_applies_the_weights_from_dev_to_new_data(copy, tones, tmp_path):
    asrpipe(
        "evaluate", copy.folder / "checkpoints/final.pt", "--data", tones / "test", "--out", tmp_path / "out", "--nj=1"
    )
    assert Experiment(None, tmp_path / "out").results() == {k: v for k, v in copy.results().items() if k[0] == "test"}


def test_a_checkpoint_alone_is_enough(own, tmp_path, tmp_path_factory):
    own.run("features.cmvn=global", "features.deltas=1", "decoders.greedy=null", "decoders.plain.type=greedy")
    far = tmp_path_factory.mktemp("far")
    shutil.copy(own.folder / "checkpoints/final.pt", far)
    shutil.copy(own.folder / "lang/lm_3gram/lm.arpa", far)
    make_data_dir(far / "test", 12, seed=0)
    expected = {name: read_text(own.folder / f"decode_{name}_test/hyp.txt") for name in ("plain", "graph")}
    shutil.rmtree(tmp_path)
    command = ["evaluate", far / "final.pt", "--data", far / "test", "--out", far / "out", "nj=1"]
    assert "falling back to greedy" in asrpipe(*command).err
    assert read_text(far / "out/decode_plain_test/hyp.txt") == expected["plain"]
    assert "not tuned" in asrpipe(*command, f"lang.lm={far}/lm.arpa").out
    assert list(read_symbols(far / "out/logits/test/units.txt").values()) == Units.load(far / "out/lang/units").symbols
    assert not tmp_path.exists()


def test_a_users_own_folder_is_never_replaced(finished, tmp_path):
    mine = make_data_dir(tmp_path / "data/mine", 2, seed=0)
    before = sorted(mine.iterdir())
    refusal = asrpipe("evaluate", finished.folder / "checkpoints/final.pt", "--data", mine, "--out", tmp_path, status=2)
    assert "is in the way" in refusal.err and sorted(mine.iterdir()) == before


@pytest.mark.parametrize(
    "wrong", ["train.epochs=9 device=cuda:99", "--force --stage=4 train.init={}/checkpoints/best.pt"]
)
def test_a_refused_command_leaves_a_finished_run_finished(copy, wrong):
    copy.run(EPOCHS, *wrong.format(copy.folder).split(), status=2)
    assert tasks_run(copy.run(EPOCHS)) == set() and copy.results()


def test_old_results_do_not_outlive_their_weights(copy):
    copy.train("train.epochs=9")
    assert not (copy.folder / "results.json").exists()


def test_another_channel_is_other_training_data(copy):
    assert "data.channel (null -> 0)" in copy.run(EPOCHS, "data.channel=0", status=2).err


def test_stale_features_without_text_are_named(own, tmp_path):
    own.run("--stop-stage=1")
    subprocess.run("sed -i 1d text wav.scp utt2spk", shell=True, cwd=tmp_path / "train", check=True)
    own.run("--stop-stage=0")
    assert "s0-train00 no longer have text" in own.run("--stage=2", status=2).err


def test_a_recipe_keeps_the_callers_paths(own, tmp_path):
    command = [ROOT / "recipes/an4/run.sh", "--stop_stage", "0", "exp_dir=here", "--config", "own.yaml", "--nj", "1"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHON": sys.executable}, check=True, capture_output=True)
    assert (tmp_path / "here/data/train/wav.scp").exists()


def test_a_trained_experiment_keeps_its_edition_through_a_partial_run_in_another(tmp_path):
    experiment = own_experiment(tmp_path, "hybrid")
    edit(experiment.config, "  augment: null\n", "")  # which is where the editions differ
    experiment.train("edition=1")
    experiment.run("edition=2", "--stop-stage=1")
    outcome = experiment.train()
    assert tasks_run(outcome) == set() and "a newer one exists" in outcome.err
