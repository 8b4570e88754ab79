"""Hybrid systems from end to end, on the tone corpus."""

import gzip
import shutil

import numpy as np
import pytest
import soundfile
from builders import LEXICON, PLAIN, Experiment, asrpipe, finish, tasks_run, write_unigram_lm
from test_encoders import ENCODERS

from asrpipe.alignment.phone_set import PhoneSet
from asrpipe.config.load import load_config
from asrpipe.decoding.graph_builder import build_graph
from asrpipe.errors import InputError
from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.tables import read_symbols, read_text
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.lang.arpa import read_arpa
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.units import Units

FRAME_HEADS = ("model.heads.mono={labels: phones, loss: {type: ce, label_smoothing: 0.1}, weight: 0.3}",)
ALL_HEADS = (*FRAME_HEADS, "model.heads.string={labels: phone_string, weight: 0.1}", "model.heads.ctc={weight: 0.1}")
TONE = 0.09  # seconds


@pytest.fixture(scope="module")
def trained(hybrid_config):
    experiment = Experiment(hybrid_config, hybrid_config.with_name("exp"))
    experiment.run("train.epochs=8", "valid.samples=2", *ALL_HEADS)
    return experiment


@pytest.fixture
def hybrid(hybrid_config, tmp_path):
    return Experiment(hybrid_config, tmp_path / "exp")


@pytest.fixture
def kaldi_dir(trained, tmp_path):
    """Our own system, laid out as Kaldi's; `change` edits the alignments, which go into two jobs as text."""

    def make(change=lambda key, ids: (key, ids)):
        folder, ours = tmp_path / "kaldi", trained.folder / "align/hmms"
        folder.mkdir()
        for name in ("final.mdl", "tree", "phones.txt"):
            shutil.copy(ours / name, folder)
        entries = [change(*entry) for entry in read_int_vectors(ours / "ali.train.ark")] + [("unused", [1])]
        for job in (1, 2):
            lines = (f"{key} {' '.join(map(str, ids))}\n" for key, ids in entries[job - 1 :: 2])
            (folder / f"ali.{job}.gz").write_bytes(gzip.compress("".join(lines).encode()))
        return f"align.kaldi_dir={folder}", f"lang.graph={trained.folder / 'graph_graph'}"

    return make


def test_from_nothing_to_a_wer_with_an_ark_for_each_head(trained):
    assert trained.results()["test", "graph"]["wer"] <= 10
    assert trained.logged("valid")[-1]["accuracy"] == pytest.approx(100 - trained.logged("valid")[-1]["ter"], abs=0.5)
    frames = int(next(iter(read_text(trained.folder / "features/test/utt2num_frames").values()))[0])
    priors = np.array((trained.folder / "align/hmms/pdf_counts.txt").read_text().split()[1:-1], float)
    first = {
        p.stem.split("_")[-1]: next(iter(MatrixTable(p).values())) for p in trained.folder.glob("logits/test/*.scp")
    }
    shapes = {"pdf": (frames, len(priors)), "mono": (frames, 5), "string": (-(-frames // 3), 6)}
    assert {head: matrix.shape for head, matrix in first.items()} == shapes | {"ctc": (-(-frames // 3), 6)}
    np.testing.assert_allclose(np.exp(first["pdf"]) @ (priors / priors.sum()), 1, atol=1e-3)


def test_the_worst_training_utterances_are_heard_through_the_graph(trained):
    training = trained.report()["training"]
    losses = [row["loss"] for row in training["listed"]]
    assert training["decoder"] == "graph" and losses == sorted(losses, reverse=True) and 0 < losses[-1] < 1
    edits = [edit for row in training["listed"] for edit in row["alignment"]]
    assert np.mean([isinstance(edit, str) for edit in edits]) > 0.8, "a correct word is stored as a string"


def words_by_kaldi(experiment, kaldi, tmp_path):
    """The test set as Kaldi decodes it, from the experiment's own ark and graph and at its weights."""
    folder, graph = experiment.folder, experiment.folder / "graph_graph"
    [scp], row = folder.glob("logits/test/*_pdf.scp"), experiment.results()["test", "graph"]
    kaldi(
        f"latgen-faster-mapped --acoustic-scale={1 / row['lm_weight']} {folder}/align/hmms/final.mdl {graph}/HCLG.fst "
        f"scp:{scp} ark:- | lattice-add-penalty --word-ins-penalty={row['word_penalty']} ark:- ark:- | "
        f"lattice-best-path --acoustic-scale={1 / row['lm_weight']} ark:- ark,t:{tmp_path}/words"
    )
    words = read_symbols(graph / "words.txt")
    return {key: [words[n] for n in numbers] for key, numbers in read_int_vectors(tmp_path / "words")}


def test_kaldi_decodes_our_ark_with_our_graph_to_the_same_words(trained, kaldi, tmp_path):
    assert words_by_kaldi(trained, kaldi, tmp_path) == read_text(trained.folder / "decode_graph_test/hyp.txt")


def test_priors_and_lms_leave_the_weights_alone(trained, tmp_path):
    settings = ("train.epochs=8", *ALL_HEADS)
    copy = trained.copy_to(tmp_path / "copy")
    assert not {"checkpoints", "align/hmms"} & tasks_run(copy.run(*settings, "priors.scale=0", "lang.lm_order=1"))
    [scp] = copy.folder.glob("logits/test/*_pdf.scp")
    np.testing.assert_allclose(np.exp(next(iter(MatrixTable(scp).values()))).sum(axis=1), 1, atol=1e-4)


def test_a_checkpoint_alone_builds_its_graph(trained, tones, tmp_path):
    checkpoint = shutil.copy(trained.folder / "checkpoints/final.pt", tmp_path)
    command = ("evaluate", checkpoint, "--data", tones / "test", "--out", tmp_path / "out")
    assert "cannot be decoded without" in asrpipe(*command).err
    assert "| test | graph" in asrpipe(*command, f"lang.lm={trained.folder}/lang/lm_3gram/lm.arpa").out


@pytest.mark.parametrize(("system", "tolerance"), [("trained", 0.035), ("finished", 0.1)])
def test_align_finds_the_true_times(request, tones, tmp_path, system, tolerance):
    checkpoint, data = request.getfixturevalue(system).folder / "checkpoints/final.pt", tmp_path / "data"
    shutil.copytree(tones / "test", data)
    soundfile.write(tmp_path / "short.wav", np.zeros(800), 16000)
    extra = [("../x", tones / "test/s0-test00.wav", " ".join(read_text(data / "text")["s0-test00"]))]
    for key, audio, text in [*extra, ("short", tmp_path / "short.wav", "bad bad"), ("odd", extra[0][1], "xyz")]:
        for name, value in {"wav.scp": audio, "text": text, "utt2spk": "s0"}.items():
            (data / name).write_text((data / name).read_text() + f"{key} {value}\n")
    (own := tmp_path / "out/textgrid/mine.TextGrid").parent.mkdir(parents=True)
    own.touch()
    outcome = asrpipe("align", checkpoint, data, tmp_path / "out")
    assert "Done 7 utterances, failed for 2" in outcome.out and "no pronunciation: xyz" in outcome.err
    assert set(read_text(tmp_path / "out/failed.txt")) == {"short", "odd"}
    rows, errors = [line.split() for line in (tmp_path / "out/words.ctm").read_text().splitlines()], []
    for key, words in read_text(tones / "test/text").items():
        starts = TONE * np.cumsum([1, *(len(word) + 1 for word in words)])
        assert [row[4] for row in rows if row[0] == key] == words
        errors += [
            abs(float(row[2]) - true) for row, true in zip((r for r in rows if r[0] == key), starts, strict=False)
        ]
    assert np.median(errors) <= tolerance
    grid = (tmp_path / "out/textgrid/%2E.%2Fx.TextGrid").read_text()
    assert own.exists() and 'name = "phones"' in grid and f'text = "{extra[0][2].split()[0]}"' in grid
    written = {path.name for path in (tmp_path / "out").iterdir()}
    assert written == {"words.ctm", "phones.ctm", "textgrid", "subtitles", "failed.txt"}


@pytest.mark.parametrize("kind", ENCODERS)
def test_every_encoder_learns_with_every_head(hybrid, kind):
    hybrid.train(f"model.encoder={{type: {kind}, dim: 24, subsampling: 3}}", "train.epochs=3", *ALL_HEADS)
    first, *_, last = hybrid.logged("valid")
    assert all(last[f"{head}_loss"] < first[f"{head}_loss"] for head in ("pdf", "mono", "string", "ctc"))


@pytest.mark.parametrize("batching", ["chunks", "frames"])
def test_each_labelled_frame_is_seen_once_with_a_bounded_buffer(hybrid, batching):
    settings = (
        f"train.batching={batching}",
        "train.buffer_frames=300",
        "train.spec_augment=null",
        "train.context=[4, 2]",
    )
    with hybrid.trainer(*settings, "train.curriculum={start: 10}", "train.batch_frames=2000") as trainer:
        updates, dataset = trainer.updates, trainer.updates.dataset
        for epoch, frames in [(1, 12), (2, 21)]:
            seen, targets = [], 0
            for update in updates.load(updates.plan(epoch), epoch):
                [(host, _)], targets = update.micro_batches, targets + update.targets
                assert host.window == (6, frames if batching == "chunks" else 3, 2)
                assert updates.maker.held_frames <= 300 + dataset.store.frames.max()
                labels = host.labels["pdf"][0]
                seen += zip(host.features[:, 6:-2, 0][labels >= 0].tolist(), labels[labels >= 0].tolist(), strict=True)
            rows = [(dataset.store.load(i)[:, 0].tolist(), dataset.main_labels[i].tolist()) for i in updates.utterances]
            everything = [pair for row in rows for pair in zip(*row, strict=True)]
            assert sorted(seen) == sorted(everything) != seen and targets == len(everything)


def test_shuffled_frames_train_and_resume_exactly(hybrid):
    settings = ("model.encoder={type: mlp, dim: 24, layers: 2}", "train.batching=frames", "train.batch_frames=2000")
    settings += ("train.buffer_frames=1000", "train.error_rate=true", *FRAME_HEADS)
    hybrid.run(*settings)
    assert hybrid.logged("valid")[-1]["accuracy"] > 50
    broken = hybrid.sibling("broken")
    with broken.trainer(*settings) as trainer, pytest.raises(Exception, match="stopped by a signal"):
        after_step = trainer.triggers.after_step
        trainer.triggers.after_step = lambda step: after_step(step)._replace(stop=step == 8)
        trainer.run()
    with broken.trainer(*settings, "train.workers=1") as trainer:
        trainer.run()
    assert hybrid.weights().equal(broken.weights())


def test_sequence_training_takes_the_last_epochs_gives_the_model_and_resumes_exactly(hybrid):
    settings = ("train.epochs=4", "train.average=3", "train.mmi={epochs: 2}", "train.best_mode=max")
    hybrid.run(*settings)
    [*before, first, second] = [epoch.get("mmi_loss") for epoch in hybrid.logged("train_epoch")]
    assert before == [None, None] and first > second > 0 and hybrid.report()["first_mmi_epoch"] == 3
    assert hybrid.checkpoint()["averaged_epochs"] == [3, 4], "though the metric is reversed, and so favours the first"
    broken = hybrid.sibling("broken")
    with broken.trainer(*settings) as trainer, pytest.raises(Exception, match="stopped by a signal"):
        after_step = trainer.triggers.after_step
        trainer.triggers.after_step = lambda step: after_step(step)._replace(stop=trainer.state.epoch == 3)
        trainer.run()
    with broken.trainer(*settings) as trainer:
        trainer.run()
    assert hybrid.weights().equal(broken.weights())


def test_a_kaldi_system_with_speeds_and_an_unaligned_dev_set(hybrid, kaldi_dir):
    outcome = hybrid.run(*kaldi_dir(), "train.epochs=5", "features.speeds=[0.9, 1.0]", "train.mmi.epochs=2")
    assert "validated by decoding" in outcome.err and "96 utterances" in outcome.err
    assert hybrid.logged("valid")[-1]["wer"] <= 20 and hybrid.results()["test", "graph"]["wer"] <= 10


def test_another_lexicon_and_lm_leave_a_kaldi_systems_weights_alone(hybrid, kaldi_dir, tmp_path):
    system, graph = kaldi_dir()
    hybrid.run(system, graph, "train.epochs=1")
    (tmp_path / "lexicon").write_text("ab a b\ncd c d\nbad b a d\nca c a\n")
    rerun = hybrid.run(system, f"lang.lexicon={tmp_path}/lexicon", "lang.lm_order=1", "train.epochs=1")
    assert "graph_graph" in tasks_run(rerun) and "checkpoints" not in tasks_run(rerun)
    assert "5 of 5 dev utterances" in hybrid.run(system, system.replace("_dir", "_dev_dir"), status=2).err


@pytest.mark.parametrize("head", ["{labels: phones, loss: {type: ce}}", "{labels: phone_string, loss: {type: ctc}}"])
def test_phone_heads_can_be_decoded(hybrid, tmp_path, head):
    (tmp_path / "lexicon").write_text("ab A B\ncd C D\nbad B A D\nca C A\n")
    hybrid.run(f"model.heads.pdf={head}", f"lang.lexicon={tmp_path}/lexicon", "train.epochs=8")
    assert hybrid.results()["test", "graph"]["wer"] <= 10


def test_small_differences_are_trimmed_and_a_few_faults_skipped(hybrid, kaldi_dir):
    lengths = {"s0-train00": lambda ids: ids[:-1], "s1-train01": lambda ids: [*ids, *[ids[-1] - 1 + ids[-1] % 2] * 2]}
    lengths["s0-train02"] = lambda ids: ids[: len(ids) // 2]
    outcome = hybrid.train(*kaldi_dir(lambda key, ids: (key, lengths.get(key, list)(ids))), "train.epochs=1")
    assert (
        "1 of 48 train utterances" in outcome.err
        and "over 2 frames (align.length_tolerance) (s0-train02)" in outcome.err
    )
    assert "47 utterances" in outcome.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda key, ids: ("x" + key, ids), "none of the 48 training utterances has an alignment"),
        (lambda key, ids: (key + "x" * (key < "s1"), ids), "for 24, there is no alignment (s0-train00, "),
        (lambda key, ids: (key, ids + 10_000), "for 48, the alignment is no path through"),
        (lambda key, ids: (key, ids // 5), "from another tree, or holds pdf-ids"),
        (lambda key, ids: (key, ids[::2]), "another frame rate: the features have 2.0"),
        (lambda key, ids: (key, ids[::3]), "If they are a chain model's"),
    ],
)
def test_wrong_alignments_are_refused_before_training(hybrid, kaldi_dir, change, message):
    outcome = hybrid.run(*kaldi_dir(change), status=2)
    assert "stage 3" in outcome.err and message in outcome.err


def test_the_shipped_chunks_and_mmi_learn(hybrid):
    shipped = load_config("an4/hybrid").train.model_dump_json(include={"batching", "chunk_frames", "context", "mmi"})
    assert " mmi " in hybrid.run(f"train={shipped}", "train.epochs=10").err
    assert hybrid.results()["test", "graph"]["wer"] <= 20


def test_chain_alignments_are_used_at_their_rate(hybrid, trained, tmp_path):
    model = read_transition_model(trained.folder / "align/hmms/final.mdl")
    phones, folder = sorted(model.topology), tmp_path / "chain"
    state = "<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>"
    folder.mkdir()
    (folder / "final.mdl").write_text(
        f"<TransitionModel> <Topology> <TopologyEntry> <ForPhones> {' '.join(map(str, phones))} </ForPhones> {state} "
        f"<State> 1 </State> </TopologyEntry> </Topology> <Tuples> {len(phones)} "
        + "".join(f"{p} 0 {2 * p - 2} {2 * p - 1} " for p in phones)
        + f"</Tuples> <LogProbs> [ {'0 ' * (2 * len(phones) + 1)}] </LogProbs> </TransitionModel>"
    )
    leaves = " ".join(f"TE -1 2 ( CE {2 * p - 2} CE {2 * p - 1} )" for p in phones)
    (folder / "tree").write_text(
        f"ContextDependency 2 1 ToPdf TE 1 {len(phones) + 1} ( NULL {leaves} ) EndContextDependency"
    )
    shutil.copy(trained.folder / "align/hmms/phones.txt", folder)
    thirds = {key: model.phones[ids[::3]] for key, ids in read_int_vectors(trained.folder / "align/hmms/ali.train.ark")}
    lines = (f"{key} {' '.join(map(str, 2 * p - (np.diff(p, prepend=0) == 0)))}\n" for key, p in thirds.items())
    (folder / "ali.1.gz").write_bytes(gzip.compress("".join(lines).encode()))
    outcome = hybrid.run(f"align.kaldi_dir={folder}", "train.epochs=8", "train.mmi.epochs=2")
    assert "a label for every 3 frames" in outcome.err
    assert hybrid.results()["test", "graph"]["wer"] <= 20
    assert hybrid.results()["test", "graph"]["lm_weight"] < 4
    assert '"frame_shift": 0.03' in (hybrid.folder / "logits/test/scores.json").read_text()


def test_too_many_utterances_without_an_alignment_stop_a_flat_start(hybrid, tmp_path):
    (tmp_path / "lexicon").write_text("ab A B\ncd C D\nbad B A D\nca" + " C A" * 30)
    outcome = hybrid.run(f"lang.lexicon={tmp_path}/lexicon", status=2)
    assert "the audio is too short for the transcript" in outcome.err and "raise align.max_skipped" in outcome.err


def test_a_flat_start_over_thousands_of_phones_is_refused_before_any_work(hybrid, tmp_path):
    (tmp_path / "lexicon").write_text(LEXICON + "".join(f"w{number} p{number}\n" for number in range(3000)))
    outcome = hybrid.run(f"lang.lexicon={tmp_path}/lexicon", status=2)
    assert "at most 1,000 phones, but there are 3,004" in outcome.err and not tasks_run(outcome)


def test_an_hclg_over_hundreds_of_one_phone_words_is_refused(tmp_path):
    words = [chr(0x4E00 + number) for number in range(299)]
    write_unigram_lm(tmp_path / "lm", words)
    with pytest.raises(InputError, match=r"27,000,000 different triphones.*CTC"):  # with silence, 300 cubed
        build_graph(
            FrameClasses(PhoneSet(Units.characters(words)).monophones()), read_arpa(tmp_path / "lm"), "lm", tmp_path
        )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["model.heads.ctc={}", "train.batching=chunks"], "Set train.batching=utterances"),
        (["train.batching=frames", "train.context=[0, 0]"], "Set train.context=null"),
        (["decoders.g.type=greedy"], "frame-level"),
        (["train.mmi={}", "model.heads={pdf: null, ctc: {}}"], "Set train.mmi=null"),
        (["train.mmi={}", "train.batching=frames"], "needs utterances or chunks"),
        (["train.mmi={}", "train.patience=2"], "early stop"),
        (["model.heads.pdf.labels=units"], "cannot use the labels units"),
        (["lang.graph=/some/graph"], "Name them in align.kaldi_dir"),
        (["model.encoder.type=tdn"], "Did you mean 'tdnn'"),
        (["model.encoder.dilations=[1]"], "belongs to another type"),
    ],
)
def test_settings_that_do_not_fit(hybrid, settings, message):
    assert message in hybrid.run(*settings, status=2).err


def test_two_ranks_make_the_same_updates_from_chunks(hybrid):
    settings = (*PLAIN, *FRAME_HEADS, "train.batching=chunks", "train.chunk_frames=20", "--stop-stage=4")
    settings += ("train.mmi.epochs=1",)
    hybrid.run(*settings)
    finish((two := hybrid.sibling("two")).start(*settings, "train.processes=2"))
    np.testing.assert_allclose(two.weights(), hybrid.weights(), atol=1e-4)


@pytest.mark.parametrize(("metric", "choose"), [("accuracy", max), ("mono_accuracy", max), ("mono_nll_loss", min)])
def test_a_metric_knows_its_direction(hybrid, metric, choose):
    outcome = hybrid.train(f"train.best_metric={metric}", "train.epochs=3", *FRAME_HEADS)
    values = [record[metric] for record in hybrid.logged("valid")]
    assert len(set(values)) == 3 and "warning" not in outcome.err
    assert hybrid.checkpoint("best")["epoch"] == 1 + values.index(choose(values))
