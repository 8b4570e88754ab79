"""`lang.lm_text` from the text to the rescored lattices, and a neural LM."""

import random

import numpy as np
import pytest
import torch
from builders import asrpipe

from asrpipe.kaldi.tables import read_text
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.class_lm import ClassLm
from asrpipe.lang.class_lm_training import train_class_lm
from asrpipe.lang.lm_lookup import for_kernels, score_sentence
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.lm_text import encode_text, with_one_vocabulary
from asrpipe.lang.word_classes import cluster_words
from asrpipe.lattices.neural_lm import NeuralRescorer

NEURAL_LM = "distilbert/distilgpt2"


def graph_costs(decode_folder):
    rows = map(str.split, asrpipe("lattice", "nbest", decode_folder, "--costs").out.splitlines())
    return {(key.rpartition("-")[0], *words): float(cost) for key, cost, _, *words in rows}


def test_the_graph_has_the_pruned_lm_and_the_lattices_the_whole(finished, tmp_path):
    (tmp_path / "book").write_text("ab cd bad\n" * 3 + "ca ca dab\n")
    settings = (f"lang.lm_text={tmp_path}/book", "decoders.graph={lm_weights: 1, word_penalties: 0}")
    whole, pruned = tmp_path / "whole", tmp_path / "pruned"
    assert "fitted on dev: the training text 0." in asrpipe("evaluate", finished.folder, "--out", whole, *settings).err
    asrpipe("evaluate", finished.folder, "--out", pruned, *settings, "lang.lm_ngrams=9", "lang.lm_classes=0")
    sizes = [sum(read_arpa(folder / "lang/lm_3gram/lm.arpa").sizes) for folder in (pruned, whole)]
    assert sizes[0] <= 9 < sizes[1] == sum(open_lm(pruned / "graph_graph/rescore_lm").sizes)
    ours, expected = (graph_costs(folder / "decode_graph_test") for folder in (pruned, whole))
    shared = ours.keys() & expected.keys()
    assert len(shared) >= 6
    assert [ours[key] for key in shared] == pytest.approx([expected[key] for key in shared], abs=0.02)


def test_words_with_the_same_neighbours_share_a_class():
    chance = random.Random(0)
    kinds = [["the", "a", "my"], ["cat", "dog", "hen", "owl"], ["ran", "sat", "hid"]]
    text = encode_text([chance.choice(kind) for kind in kinds] for _ in range(300))
    classes = dict(zip(text.words, cluster_words(text.tokens, len(text.words), 3).tolist(), strict=True))
    assert sorted([*{classes[word] for word in kind}] for kind in kinds) == [[2], [3], [4]]


def test_a_class_lm_of_several_texts_sums_to_one():
    chance = random.Random(0)
    texts = [encode_text(chance.choices(words, k=5) for _ in range(40)) for words in ("abcdefg", "efghij")]
    texts = with_one_vocabulary(texts)
    model = train_class_lm(texts, [0.8, 0.2], 3)
    for history in ([], [4], [3, 7, 2, 9, 5]):
        log_probs = [model.sentence_log_probs(np.array([*history, word]))[-1] for word in range(1, len(texts[0].words))]
        assert np.exp(log_probs).sum() == pytest.approx(1, abs=1e-4)


def test_a_class_lm_takes_its_share_of_each_path_and_goes_with_the_graph(finished, tmp_path):
    (tmp_path / "book").write_text("ab cd bad\n" * 3 + "ca ca dab\n")
    settings = (
        f"lang.lm_text={tmp_path}/book",
        "lang.lm_ngrams=9",
        "decoders.graph={lm_weights: 1, word_penalties: 0}",
    )
    for count in (0, 2):
        asrpipe("evaluate", finished.folder, "--out", tmp_path / str(count), *settings, f"lang.lm_classes={count}")
    graph = tmp_path / "2/graph_graph"
    word_lm, class_lm = open_lm(graph / "rescore_lm"), ClassLm.open(graph / "class_lm")
    without, ours = (graph_costs(tmp_path / f"{count}/decode_graph_test") for count in (0, 2))
    assert 0 < class_lm.share < 1 and len(ours.keys() & without.keys()) >= 6
    for key in ours.keys() & without.keys():
        ids = np.array([word_lm.numbers[word] for word in [*key[1:], "</s>"]])
        change = score_sentence(for_kernels(word_lm), ids).sum() - class_lm.sentence_log_probs(ids).sum()
        assert ours[key] - without[key] == pytest.approx(class_lm.share * change, abs=0.01)
    asrpipe("export", finished.folder, tmp_path / "model", "--graph", graph)
    asrpipe("graph", tmp_path / "model", tmp_path / "again")
    assert ClassLm.open(tmp_path / "again/class_lm").share == class_lm.share


def test_a_text_with_a_test_sentence_draws_a_warning(own, tmp_path):
    lines = (tmp_path / "test/text").read_text().splitlines()
    key = lines[0].split()[0]
    (tmp_path / "test/text").write_text("\n".join([f"{key} ab cd ab cd ca bad", *lines[1:]]))
    (tmp_path / "book").write_text("AB cd, ab cd ca bad!\nab\n")
    told = own.run("--stop-stage=2", f"lang.lm_text={tmp_path}/book", "text={case: lower, punctuation: remove}").err
    assert f"1 sentence(s) of test, which flatters its error rate: {key}" in told


def test_a_neural_lms_costs_are_its_own_loss_in_any_batch():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(NEURAL_LM), AutoModelForCausalLM.from_pretrained(NEURAL_LM)
    texts = ["He opened the door.", "He opened the dough and went out of the room."]
    expected = []
    for text in texts:
        tokens = torch.tensor([[tokenizer.bos_token_id, *tokenizer(text)["input_ids"]]])
        expected.append(model(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1))
    costs = NeuralRescorer({}, NEURAL_LM, 0.5, 2).costs([text[:-1].upper().split() for text in texts])
    assert costs.tolist() == pytest.approx(expected, rel=1e-3)


def test_a_neural_lm_rescores_in_a_run_as_on_the_command_line(finished, tmp_path):
    weights = "decoders.graph={lm_weights: 1, word_penalties: 0}"
    plain, neural = tmp_path / "plain", tmp_path / "neural"
    asrpipe("evaluate", finished.folder, "--out", plain, weights)
    asrpipe(
        "evaluate",
        finished.folder,
        "--out",
        neural,
        weights,
        f"decoders.graph={{neural_lm: {NEURAL_LM}, neural_nbest: 3, neural_share: 0.3}}",
    )
    asrpipe(
        "lattice",
        "rescore",
        plain / "decode_graph_test",
        tmp_path / "out",
        "--neural-lm",
        NEURAL_LM,
        "-n3",
        "--neural-share=0.3",
    )
    rescored = graph_costs(neural / "decode_graph_test")
    assert rescored == pytest.approx(graph_costs(tmp_path / "out"), abs=0.01)
    assert rescored != pytest.approx(graph_costs(plain / "decode_graph_test"), abs=0.01)
    assert read_text(neural / "decode_graph_test/hyp.txt") == read_text(tmp_path / "out/hyp.txt")
