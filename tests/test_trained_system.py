"""Every command gets the same model, with the same graph and weights, wherever its parts lie."""

import json
import os
import shutil
import subprocess

import pytest
from builders import Experiment, asrpipe, make_data_dir, nothing_changes_in, own_experiment, write_unigram_lm

from asrpipe import InputError, Transcriber
from asrpipe.decoding.graph_fit import load_graph_for
from asrpipe.inference.loading import load_system
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.kaldi.tree import read_tree
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units

# Weights so far from the usual ones that they show in the words: this penalty leaves one word at most.
ODD_WEIGHTS = "decoders.graph={lm_weights: [3], word_penalties: [500], beam: 9000, lattice_beam: 1}"


def rows_of(folder):
    return Experiment(None, folder).results()


@pytest.fixture(scope="module")
def hybrids(tmp_path_factory):
    """Two flat starts with as many pdfs, but with different trees."""
    experiments = []
    for swap in (str.maketrans("", ""), str.maketrans("abcd", "badc")):
        folder = tmp_path_factory.mktemp("hybrid")
        experiment = own_experiment(folder, "hybrid")
        shutil.rmtree(folder / "train")
        make_data_dir(folder / "train", 120, seed=0)  # enough for the tree to ask about contexts
        for name in ("train", "dev"):
            lines = [line.split(" ", 1) for line in (folder / name / "text").read_text().splitlines()]
            (folder / name / "text").write_text("".join(f"{key} {words.translate(swap)}\n" for key, words in lines))
        experiment.run("align.pdfs=17", "train.epochs=1")
        experiments.append(experiment)
    return experiments


@pytest.mark.parametrize("kind", ["ctc", "hybrid"])
def test_a_copy_without_cache_or_data_gives_the_same_words(tmp_path, kind):
    home, far = tmp_path / "home", tmp_path / "far"
    home.mkdir()
    experiment = own_experiment(home, kind)
    experiment.train()
    settings = ["decoders.greedy=null"]
    if kind == "hybrid":
        pdfs = len((experiment.folder / "align/hmms/pdf_counts.txt").read_text().split()) - 2
        (home / "counts").write_text(f"[ {' '.join(str(3**pdf % 1000 + 1) for pdf in range(pdfs))} ]")
        settings += [f"priors={{counts: {home}/counts, scale: 3}}"]
    experiment.run(*settings)
    audio = sorted(make_data_dir(far / "test", 12, seed=0).glob("*.wav"))

    def words(*model):
        outcome = asrpipe("transcribe", "--no-vad", *model, *audio, "--format=ctm")
        assert "warning" not in outcome.err
        return outcome.out

    expected_words, expected_row = words(experiment.folder), experiment.results()["test", "graph"]
    subprocess.run(["cp", "-a", experiment.folder, far / "exp"], check=True)
    shutil.copy(experiment.folder / "checkpoints/final.pt", far)
    subprocess.run(["cp", "-a", experiment.folder / "graph_graph", far / "graph"], check=True)
    shutil.rmtree(home)
    assert words(far / "exp") == words(far / "final.pt", "--graph", far / "graph") == expected_words
    for name, model in {"a": [far / "exp"], "b": [far / "final.pt", f"lang.graph={far}/graph"]}.items():
        asrpipe("evaluate", *model, "--data", far / "test", "--out", far / name, "nj=1")
        assert rows_of(far / name)["test", "graph"] == expected_row
    assert not home.exists()


def test_a_copy_keeps_its_text_map(own, tmp_path):
    (tmp_path / "map").write_text("bad ab\n")
    own.run(f"text.map={tmp_path}/map")
    (tmp_path / "map").unlink()
    asrpipe("evaluate", own.folder, "--data", tmp_path / "test")
    assert rows_of(own.folder / "evaluate_final")["test", "graph"] == own.results()["test", "graph"]


def test_a_graph_brings_its_weights_along_and_one_without_any_says_so(finished, tones, tmp_path):
    copy, audio = finished.copy_to(tmp_path / "exp"), sorted(tones.glob("test/*.wav"))
    copy.run("train.epochs=8", ODD_WEIGHTS)
    alone = shutil.copy(finished.folder / "checkpoints/final.pt", tmp_path)
    odd = asrpipe("transcribe", "--no-vad", copy.folder, *audio, "--decoder=graph").out
    assert asrpipe("transcribe", "--no-vad", alone, *audio, "--graph", copy.folder / "graph_graph").out == odd

    bare = shutil.copytree(copy.folder / "graph_graph", tmp_path / "bare", ignore=shutil.ignore_patterns("decoder.*"))
    untuned = asrpipe("transcribe", "--no-vad", alone, *audio, "--graph", bare)
    assert untuned.out != odd and "no weights were chosen on dev" in untuned.err
    assert (
        asrpipe("transcribe", "--no-vad", copy.folder, *audio, "--graph", bare).out == odd
    )  # the same graph, by its content
    own_words = asrpipe("transcribe", "--no-vad", finished.folder, *audio, "--decoder=graph").out
    assert (
        asrpipe("transcribe", "--no-vad", finished.folder, *audio, "--graph", copy.folder / "graph_graph").out
        == own_words
        != odd
    )


def test_weights_hold_only_for_their_own_graph_and_model(finished, experiment, tones, tmp_path):
    graph = shutil.copytree(finished.folder / "graph_graph", tmp_path / "graph")
    alone = shutil.copy(finished.folder / "checkpoints/final.pt", tmp_path)
    command = ("evaluate", alone, "--data", tones / "test", "--out", tmp_path / "out", f"lang.graph={graph}")
    (graph / ".done.json").unlink()
    assert "chose on its dev set" in asrpipe(*command).out

    experiment.train("seed=1", "train.epochs=1", f"lang.lm={write_unigram_lm(tmp_path / 'lm', ['ab', 'cd', 'ca'])}")
    told = asrpipe("transcribe", "--no-vad", experiment.folder, tones / "test/s0-test00.wav", "--graph", graph).err
    assert "were chosen for another model" in told

    shutil.copytree(experiment.folder / "graph_graph", graph, dirs_exist_ok=True)
    assert "were not tuned" in asrpipe(*command).out
    assert "bad" not in (tmp_path / "out/decode_graph_test/hyp.txt").read_text()


def test_weights_do_not_outlive_their_network(finished, tones, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    copy.train("train.epochs=1", "--stage=4", "--force")
    assert "no weights were chosen" in asrpipe("transcribe", "--no-vad", copy.folder, tones / "test/s0-test00.wav").err


def test_the_users_own_files_in_the_output_folder_are_kept(finished, tones, tmp_path):
    (tmp_path / "RESULTS.md").write_text("my notes")
    assert "yours is kept" in asrpipe("evaluate", finished.folder, "--data", tones / "test", "--out", tmp_path).err
    assert (tmp_path / "RESULTS.md.orig").read_text() == "my notes"


def test_the_best_decoder_outlasts_a_partial_run(finished, tmp_path):
    copy = finished.copy_to(tmp_path / "exp")
    odd = ("train.epochs=8", ODD_WEIGHTS)
    copy.run(*odd)
    copy.run(*odd, "--stage=5", "--stop-stage=5", "--force")
    assert not (copy.folder / "results.json").exists() and load_system(copy.folder).choose_decoder().name == "greedy"


def test_a_name_that_no_longer_fits_its_lm_gets_a_note_or_another_name(finished, tones, tmp_path):
    copy, lm = finished.copy_to(tmp_path / "exp"), write_unigram_lm(tmp_path / "flat.arpa", ["ab", "cd"])
    told = copy.run("train.epochs=8", "decoders={graph: null, trigram: {}}", "lang.lm_order=1").out
    assert "trigram decodes with a 1-gram of the training text" in told
    command = ("evaluate", copy.folder, "--data", tones / "test")
    assert "trigram decodes with the LM flat.arpa" in asrpipe(*command, f"decoders.trigram.lm={lm}").out
    assert (
        "flat is decoded with lm_weights=5" in asrpipe(*command, f"lang.lm={lm}", "decoders.trigram.lm_weights=5").out
    )
    assert "chose on its dev set" in asrpipe(*command, "lang.graph=null").out


@pytest.mark.parametrize("swapped", ["the whole folder", "the FST alone"])
def test_a_graph_of_another_tree_is_refused_although_the_sizes_agree(hybrids, tmp_path, swapped):
    ours, theirs = (experiment.folder for experiment in hybrids)
    assert (ours / "graph_graph/num_pdfs").read_text() == (theirs / "graph_graph/num_pdfs").read_text()
    assert (ours / "align/hmms/tree").read_text() != (theirs / "align/hmms/tree").read_text()
    mixed, data = hybrids[0].copy_to(tmp_path / "exp").folder, ours.parent / "test"
    if swapped == "the whole folder":
        shutil.rmtree(mixed / "graph_graph")
        shutil.copytree(theirs / "graph_graph", mixed / "graph_graph")
    else:
        shutil.copy(theirs / "graph_graph/HCLG.fst", mixed / "graph_graph")
    graph = mixed / "graph_graph"
    for command in (
        ["transcribe", mixed, data / "s0-test00.wav"],
        ["evaluate", mixed],
        ["transcribe", ours, data / "s0-test00.wav", "--graph", graph],
        ["evaluate", ours, "--out", tmp_path / "out", f"lang.graph={graph}"],
    ):
        with nothing_changes_in(tmp_path):
            [message] = asrpipe(*command, status=2).err.splitlines()
        assert str(graph) in message and "final.pt" in message and "another tree" in message


def test_kaldis_own_graphs_follow_their_trees_and_no_other(shared):
    def classes(system, tree=None):
        model, tree = read_transition_model(system / "final.mdl"), tree or read_tree(system / "tree")
        return FrameClasses(Hmms(model, tree, {}, 1, Units.characters([])))

    triphone, chain = shared / "kaldi-an4/hybrid", shared / "kaldi-an4/chain"
    for system in (triphone, chain):
        load_graph_for(system / "graph", classes(system))
    tree = read_tree(triphone / "tree")

    class Mirrored(type(tree)):
        """The same pdfs and transition-ids, with left and right contexts swapped."""

        def pdf(self, window, pdf_class):
            return tree.pdf(window[::-1], pdf_class)

    with pytest.raises(InputError, match="another tree"):
        load_graph_for(triphone / "graph", classes(triphone, Mirrored(*tree)))


def test_a_graph_of_other_units_is_refused(finished, hybrids, tones):
    with pytest.raises(InputError, match=r"final\.pt.*graph_graph.*is for a hybrid"):
        Transcriber(finished.folder, graph=hybrids[0].folder / "graph_graph")
    with pytest.raises(InputError, match=r"final\.pt.*graph_graph"):
        Transcriber(hybrids[0].folder, graph=finished.folder / "graph_graph")


def test_a_weight_that_is_given_takes_the_place_of_devs(finished, tones, tmp_path):
    chosen = finished.results()["dev", "graph"]
    for key, field, kept in (
        ("lm_weights", "lm_weight", "word_penalty"),
        ("word_penalties", "word_penalty", "lm_weight"),
    ):
        asrpipe("evaluate", finished.folder, "--data", tones / "test", "--out", tmp_path, f"decoders.graph.{key}=5")
        row = rows_of(tmp_path)["test", "graph"]
        assert (row[field], row[kept]) == (5, chosen[kept])


def test_a_decoder_with_a_new_lm_is_named_after_it(shared, tmp_path):
    data = tmp_path / "few"
    data.mkdir()
    [audio] = shared.glob("an4/wav/an4test_clstk/fcaw/an406-fcaw-b.*")
    (data / "wav.scp").write_text(f"a {audio}\n")
    (data / "text").write_text("a RUBOUT G M E F THREE NINE\n")
    lm = f"lang.lm={shared}/an4/etc/an4.lm"
    outcome = asrpipe("evaluate", shared / "models/an4.pt", "--data", data, "--out", tmp_path / "out", lm, "nj=1")
    [(_, name)], [row] = rows_of(tmp_path / "out"), rows_of(tmp_path / "out").values()
    assert name == "an4_lm" and row["errors"] <= 1 and "add lang.lm" not in outcome.err


def test_the_oracle_is_normalised_as_the_hypotheses_are(finished, tones, tmp_path):
    (tmp_path / "map").write_text("BAD B A D\nCA\n")
    settings = ("text.case=upper", f"text.map={tmp_path}/map")
    asrpipe("evaluate", finished.folder, "--data", tones / "test", "--out", tmp_path / "out", *settings)
    oracle = float((tmp_path / "out/decode_graph_test/oracle_wer").read_text().split()[1])
    assert oracle <= rows_of(tmp_path / "out")["test", "graph"]["wer"] < 20


def test_a_read_only_experiment_is_evaluated_elsewhere(own, tmp_path, tmp_path_factory, monkeypatch):
    own.run()
    access = os.access  # which grants everything to root
    monkeypatch.setattr(os, "access", lambda path, mode: access(path, mode) and not str(path).startswith(str(tmp_path)))
    out = tmp_path_factory.mktemp("out")
    with nothing_changes_in(tmp_path):
        assert "--out" in asrpipe("evaluate", own.folder, status=2).err
        asrpipe("evaluate", own.folder, "--out", out, "--data", make_data_dir(out.with_name("new"), 2, seed=5))
    assert ("new", "graph") in rows_of(out)


def test_a_folder_is_a_model_in_every_command(finished, experiment, tones, tmp_path):
    asrpipe("align", finished.folder, tones / "test", tmp_path / "times")
    assert len((tmp_path / "times/words.ctm").read_text().splitlines()) == finished.results()["test", "graph"]["words"]
    assert "warm start from" in experiment.train(f"train.init={finished.folder}", "train.epochs=1").err
    (experiment.folder / "checkpoints/final.pt").unlink()
    assert "best.pt" in asrpipe("transcribe", experiment.folder, "x.wav", status=2).err
    assert "put hf: before" in asrpipe("evaluate", tones, status=2).err


def test_an_evaluation_warns_of_what_it_does_not_use(finished, tones, tmp_path):
    lm = write_unigram_lm(tmp_path / "lm.arpa", ["ab"])
    settings = ("train.epochs=3", f"decoders.greedy.lm={lm}", "priors.scale=2")
    told = asrpipe("evaluate", finished.folder, "--data", tones / "test", "--out", tmp_path / "out", *settings).err
    assert all(f"{key} is not used" in told for key in ("train.epochs", "decoders.greedy.lm", "priors.scale"))
    assert json.loads((tmp_path / "out/results.json").read_text())
