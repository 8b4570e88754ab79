import math
import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from builders import FAULTY, PLAIN, asrpipe, make_data_dir

from asrpipe.config.optimizer import ScheduleConfig
from asrpipe.data.labels import write_strings
from asrpipe.devices.base import Device
from asrpipe.errors import RunError
from asrpipe.kaldi.tables import read_text
from asrpipe.training.diagnose import HostReads
from asrpipe.training.muon import Muon, orthogonalise
from asrpipe.training.schedule import lr_factor

EXAMPLES = Path(__file__).parents[1] / "docs/examples"


def test_the_trainer_reports_all_its_metrics(experiment):
    experiment.train("train.log_every=4", "train.error_rate=true", "train.clip_norm=1e-3", "train.epochs=1")
    *intervals, _ = experiment.logged("train")
    [epoch], [valid] = experiment.logged("train_epoch"), experiment.logged("valid")
    promised = "loss ctc_loss nll_loss ppl ter wps ups wpb bsz audio_per_second padding num_updates lr gnorm clip oom"
    assert {*promised.split(), "skipped", "wall", "train_wall", "lr_muon", "lr_adamw"} <= intervals[
        0
    ].keys() & epoch.keys()
    assert [record["step"] for record in intervals] == list(range(4, epoch["step"], 4))
    labels = sum(len(row) for row in read_text(experiment.folder / "lang/units/labels.train").values())
    assert (epoch["bsz"] * epoch["step"], epoch["wpb"] * epoch["step"]) == pytest.approx((48, labels))
    assert (
        epoch["clip"] == 1 and 0 < epoch["padding"] < 0.3 and epoch["ppl"] == pytest.approx(math.exp(epoch["nll_loss"]))
    )
    assert {"loss", "ppl", "ter", "wer"} <= valid.keys()


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_the_host_reads_nothing_between_log_points(experiment, precision):
    options = [f"train.precision={precision}", "train.micro_batches=2", "train.error_rate=true", "train.log_every=1h"]
    with experiment.trainer(*options) as trainer, HostReads() as reads:
        trainer.train_epoch()
    assert {place.split()[2].partition(":")[0] for place in reads.places} == {"device_tally.py", "train_errors.py"}
    assert reads.places.total() - sum(n for place, n in reads.places.items() if "train_errors" in place) == 2
    [record] = experiment.logged("train")
    assert record["loss"] < 5 and ("loss_scale" in record) == (precision == "fp16")


def test_auto_precision_is_bf16_only_where_the_processor_has_it(experiment, monkeypatch, tmp_path):
    monkeypatch.setattr("asrpipe.devices.base.CPU_INFO", info := tmp_path / "cpuinfo")
    weights = {}
    for precision, flags in {"fp32": "avx2 avx512f", "bf16": "avx2 avx512f avx512_bf16"}.items():
        info.write_text(f"flags : {flags}\n")
        named, auto = experiment.sibling(precision), experiment.sibling(f"auto_{precision}")
        named.train(f"train.precision={precision}", "train.epochs=1")
        assert f", in {precision}" in auto.train("train.precision=auto", "train.epochs=1").err
        weights[precision] = auto.weights()
        assert weights[precision].equal(named.weights())
    assert not weights["fp32"].equal(weights["bf16"])


def test_diagnose_finds_an_item_in_the_step(experiment, monkeypatch):
    monkeypatch.setenv("FAULT", "item 1 3 0")
    report = experiment.train(FAULTY, "train.diagnose=true", "train.epochs=1").err
    rows = {cells[1]: cells for line in report.splitlines() if len(cells := [c.strip() for c in line.split("|")]) > 5}
    assert [rows[phase][3] for phase in ("data", "forward", "backward", "optimizer")] == ["0", "3", "0", "0"]
    assert "item at faults.py" in rows["forward"][6] and float(rows["backward"][2]) > 0


@pytest.mark.parametrize("variant", ["train.micro_batches=3", "oom"])
def test_parts_give_the_update_of_the_whole(experiment, monkeypatch, variant):
    whole, parts = experiment, experiment.sibling("parts")
    whole.train(*PLAIN, FAULTY)
    monkeypatch.setenv("FAULT", "oom 3 4 0" if variant == "oom" else "none 0 0 0")
    parts.train(*PLAIN, FAULTY, *[variant] * (variant != "oom"))
    torch.testing.assert_close(parts.weights(), whole.weights(), atol=1e-4, rtol=0)
    [ours], [theirs] = parts.logged("train_epoch"), whole.logged("train_epoch")
    assert (ours["loss"], ours["gnorm"]) == pytest.approx((theirs["loss"], theirs["gnorm"]), rel=1e-4)
    assert (ours["rows"], ours["oom"]) == (48, variant == "oom")


def test_memory_that_never_suffices_is_named(experiment, monkeypatch):
    monkeypatch.setenv("FAULT", "oom 1 99 0")
    assert "single utterance does not fit" in experiment.train(FAULTY, status=1).err


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("fault", ["nan 1 1", "inf 3 3"])
def test_a_non_finite_update_changes_nothing_but_the_schedule(experiment, monkeypatch, fault, fused):
    monkeypatch.setenv("FAULT", f"{fault} 0")
    monkeypatch.setattr(Device, "adamw_options", {"fused": fused})
    snapshots = []
    with experiment.trainer(FAULTY, "train.log_every=1") as trainer:
        optimizers, advance = trainer.step.optimizers, trainer.state.advance

        def snapshot():
            states = [t for o in optimizers.optimizers.values() for state in o.state.values() for t in state.values()]
            snapshots.append(
                sum(tensor.double().abs().sum().item() for tensor in [*trainer.model.parameters(), *states])
            )

        snapshot()
        monkeypatch.setattr(type(trainer.state), "advance", lambda state: (snapshot(), advance()))
        epoch = trainer.train_epoch()
    step, records = int(fault[-1]), experiment.logged("train")
    assert [n for n in range(1, len(snapshots)) if snapshots[n] == snapshots[n - 1]] == [step]
    assert epoch["skipped"] == 1 and all(map(math.isfinite, [*epoch.values(), *snapshots]))
    assert "loss" not in records[step - 1] and records[step]["lr"] > records[step - 1]["lr"]


def test_a_run_of_non_finite_updates_stops_the_run(experiment, monkeypatch):
    monkeypatch.setenv("FAULT", "nan 2 999 0")
    assert "5 updates in a row" in experiment.train(FAULTY, "train.max_skipped=5", "train.log_every=3", status=1).err


def test_the_loss_scale_halves_after_a_skip_and_doubles_after_a_good_run(experiment, monkeypatch):
    monkeypatch.setenv("FAULT", "inf 2 2 0")
    monkeypatch.setattr("asrpipe.training.optimizers.UPDATES_BEFORE_DOUBLING", 3)
    monkeypatch.setattr("asrpipe.training.optimizers.INITIAL_LOSS_SCALE", 64.0)
    experiment.train(FAULTY, "train.precision=fp16", "train.log_every=1", "train.epochs=1")
    plain = experiment.sibling("plain")
    plain.train(FAULTY, "train.log_every=1", "train.epochs=1")
    assert [record["loss_scale"] for record in experiment.logged("train")[:6]] == [64, 64, 32, 32, 32, 64]
    assert experiment.logged("train")[0]["gnorm"] == pytest.approx(plain.logged("train")[0]["gnorm"], rel=0.02)


def test_anomaly_detection_points_at_the_operation(experiment, monkeypatch):
    monkeypatch.setenv("FAULT", "nan 1 1 0")
    with pytest.raises(RuntimeError, match="returned nan"), pytest.warns(UserWarning, match="Traceback of forward"):
        experiment.train(FAULTY, "train.detect_anomaly=true")


def test_too_short_utterances_leave_training_but_never_dev_or_test(experiment, tmp_path):
    """'aa' and its word end need four output frames; nine input frames give three."""
    data = make_data_dir(tmp_path / "short", 20, seed=0)
    for key, frames in {"s0-three": 9, "s0-four": 10, "s0-none": -1}.items():
        soundfile.write(data / f"{key}.wav", np.zeros(400 + 160 * (frames - 1)), 16000)
        for table, value in {"wav.scp": data / f"{key}.wav", "text": "aa", "utt2spk": "s0"}.items():
            with open(data / table, "a") as file:
                print(key, value, file=file)
    sets = [f"data.train={data}", f"data.dev={data}", "train.epochs=1"]
    assert "2 of 23 training utterances" in experiment.run(*sets, "train.max_dropped=0.05", status=2).err
    assert "s0-none, s0-three. They are left out" in experiment.run(*sets).err
    [epoch], [valid] = experiment.logged("train_epoch"), experiment.logged("valid")
    assert epoch["skipped"] == 0 and math.isfinite(valid["loss"])
    assert len(read_text(experiment.folder / "decode_graph_short/hyp.txt")) == 23
    assert valid["wer"] == pytest.approx(experiment.results()["short", "greedy"]["wer"])


def test_a_label_beyond_the_output_layer_is_refused(experiment, tmp_path):
    options = [f"cache_dir={tmp_path}/cache"]
    experiment.run("--stop-stage=2", *options)
    labels = experiment.folder / "lang/units/labels.train"
    write_strings(
        labels, [(key, [int(label.replace("5", "6")) for label in row]) for key, row in read_text(labels).items()]
    )
    assert "label 6, but the model has 6 classes" in experiment.train(*options, status=2).err


@pytest.mark.parametrize("decoder", ["greedy", "graph", "prefix"])
def test_async_validation_and_loader_workers_change_no_number(experiment, decoder):
    other, options = experiment.sibling("async"), [f"decoders.mine.type={decoder}", "valid.decoder=mine"]
    experiment.train(*options)
    other.train(*options, "valid.mode=async", "train.workers=1")
    assert other.logged("valid") == experiment.logged("valid") and torch.equal(other.weights(), experiment.weights())
    assert not multiprocessing.active_children()


def test_a_dead_metric_worker_fails_the_run(experiment):
    with experiment.trainer("valid.mode=async", "valid.workers=1") as trainer:
        multiprocessing.active_children()[0].kill()
        with pytest.raises(RunError, match=r"a metric worker died \(SIGKILL\)"):
            trainer.run()


def test_validation_pools_batches_of_any_size(experiment):
    values = []
    for frames in (50, 5000):
        with experiment.trainer(f"train.batch_frames={frames}") as trainer:
            values.append(trainer.validate().values)
    assert values[0] == pytest.approx(values[1], rel=1e-5)


def test_best_kept_and_averaged_checkpoints(experiment):
    experiment.train(
        "train.epochs=5", "train.best_metric=loss", "train.best_mode=max", "train.average=2", "train.keep=1"
    )
    losses = [record["loss"] for record in experiment.logged("valid")]
    worst = (1 + np.argsort(losses)[::-1][:2]).tolist()
    kept = sorted(int(path.stem[5:]) for path in (experiment.folder / "checkpoints").glob("epoch*.pt"))
    assert kept == sorted({*worst, 5}) and experiment.checkpoint("best")["epoch"] == worst[0]
    torch.testing.assert_close(experiment.weights("final"), sum(experiment.weights(f"epoch{e:03d}") for e in worst) / 2)


def test_early_stopping(experiment):
    options = ["train.epochs=50", "train.best_metric=loss", "train.best_mode=max", "train.patience=2"]
    assert "stopping early" in experiment.train(*options).err
    assert len(experiment.logged("valid")) == experiment.checkpoint("best")["epoch"] + 2


def test_a_warm_start_takes_what_fits(finished, experiment):
    start = f"train.init={finished.folder}/checkpoints/final.pt"
    assert (
        "starting afresh: encoder.blocks.1" in experiment.train(start, "train.epochs=1", "model.encoder.layers=2").err
    )
    assert experiment.logged("train_epoch")[0]["loss"] < finished.logged("train_epoch")[0]["loss"] / 2


def test_a_warm_start_with_a_new_character_keeps_the_rows_of_the_known_ones(finished, own, tmp_path):
    text = tmp_path / "train/text"
    text.write_text(text.read_text().replace(" ab", " 'ab").replace("d", ""))
    with own.trainer(f"train.init={finished.folder}") as trainer:
        rows = trainer.model.main_head.output.weight
    assert (own.folder / "lang/units/units.txt").read_text().split()[4::2] == ["'", "a", "b", "c", "d"]
    assert torch.equal(rows[[0, 1, 3, 4, 5, 6]], finished.checkpoint()["model"]["heads.ctc.output.weight"])
    own.train(f"train.init={finished.folder}")
    shutil.rmtree(own.folder / "lang")
    assert "checkpoints: up to date" in own.train(f"train.init={finished.folder}").err


@pytest.mark.parametrize(("warmup", "warned"), [(1000, True), (2, False)])
def test_a_run_shorter_than_its_warm_up_is_pointed_out(experiment, warmup, warned):
    said = experiment.train(
        "train.epochs=1", f"train.optimizers.adamw.schedule.warmup={warmup}", "train.optimizers.muon.schedule.warmup=2"
    ).err
    assert (f"about {experiment.logged('train_epoch')[0]['step']} updates, and ends within" in said) == warned


def test_the_curriculum_lets_longer_utterances_in(experiment):
    experiment.train("train.curriculum={start: 60, factor: 3}")
    frames = [int(*row) for row in read_text(experiment.folder / "features/train/utt2num_frames").values()]
    first, second = experiment.logged("train_epoch")
    assert first["bsz"] * first["step"] == pytest.approx(sum(count <= 60 for count in frames))
    assert second["bsz"] * (second["step"] - first["step"]) == pytest.approx(48)


def test_a_small_batch_is_overfitted(experiment):
    experiment.train("train.overfit_small_batch=true", "train.epochs=1")
    assert experiment.logged("valid")[0]["ter"] == 0 and experiment.logged("train_epoch")[0]["bsz"] <= 4


def test_named_optimizers_and_heads(experiment):
    extra = ["model.heads={ctc: {}, aux: {weight: 0.5}}", "train.optimizers.slow={params: 'heads.aux.*', lr: 1e-30}"]
    experiment.run(*extra)
    first, last = (experiment.checkpoint(name)["model"] for name in ("epoch001", "epoch002"))
    assert [name for name in first if torch.equal(first[name], last[name])] == [
        "heads.aux.output.weight",
        "heads.aux.output.bias",
    ]
    record = experiment.logged("train_epoch")[0]
    assert record["loss"] == pytest.approx(record["ctc_loss"] + 0.5 * record["aux_loss"])
    assert (experiment.folder / "logits/test/logits_test_ep002_aux.ark").exists()
    assert "no parameter is left" in experiment.sibling("none").train("train.optimizers.x.params=nil.*", status=2).err


@pytest.mark.parametrize(
    ("kind", "update", "progress", "scores", "expected"),
    [
        ("cosine", 5, 0.0, [], 0.5),
        ("cosine", 50, 0.5, [], 0.5),
        ("linear", 50, 0.75, [], 0.25),
        ("linear", 50, 1.0, [], 0.1),
        ("noam", 40, 0.9, [], 0.5),
        ("constant", 99, 0.9, [], 1),
        ("plateau", 99, 0.9, [3, 2, 2], 1),
        ("plateau", 99, 0.9, [3, 2, 2, 2, 1, 4, 4], 0.25),
    ],
)
def test_schedules(kind, update, progress, scores, expected):
    assert lr_factor(ScheduleConfig(type=kind, warmup=10, floor=0.1), update, progress, scores) == pytest.approx(
        expected
    )


def test_a_delay_comes_before_the_warm_up():
    schedule = ScheduleConfig(type="constant", warmup=4, delay=2)
    assert [lr_factor(schedule, update, 0, []) for update in range(1, 8)] == [0, 0, 0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_muon_against_the_svd_and_pytorchs_own(shape, dtype):
    torch.manual_seed(0)
    gradients = torch.randn(3, *shape)
    left, _, right = torch.linalg.svd(gradients, full_matrices=False)
    singular = (left.mT @ orthogonalise(gradients, dtype) @ right.mT).diagonal(dim1=1, dim2=2)
    assert singular.min() > 0.6 and singular.max() < 1.25
    ours, theirs = (torch.ones(shape, requires_grad=True) for _ in "ab")
    settings = {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}
    optimizers = (
        Muon([ours], **settings, dtype=dtype),
        torch.optim.Muon([theirs], **settings, adjust_lr_fn="match_rms_adamw"),
    )
    for gradient in gradients:
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(ours, theirs, atol=0.01, rtol=0)


def test_the_documented_plugins(experiment, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    settings = (EXAMPLES / "my_models.yaml").read_text()
    page = (EXAMPLES.parent / "extending.md").read_text()
    assert settings in page and (EXAMPLES / "my_models.py").read_text() in page
    config = experiment.folder.with_name("mine.yaml")
    config.write_text(settings.replace("base: demo", f"base: {experiment.config}"))
    asrpipe("run", config, f"exp_dir={experiment.folder}", "train.epochs=8")
    assert experiment.logged("valid")[-1]["entropy"] > 0 and experiment.results()["test", "graph"]["wer"] < 20
    assert "encoder.gru.weight_hh_l0" in experiment.checkpoint()["model"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("{type: faults.NotALoss}", "not a subclass of asrpipe.models.Loss"),
        ("{type: os.getcwd}", "not a subclass"),
        ("{type: nowhere.Loss}", "cannot import"),
        ("{type: asrpipe.models.Loss}", "no forward method"),
        ("{type: faults.Faulty, nativ: 3}", "unknown key 'model.heads.ctc.loss.nativ'"),
    ],
)
def test_a_wrong_plugin_is_refused_before_any_work(experiment, tmp_path, monkeypatch, setting, message):
    monkeypatch.chdir(tmp_path)
    assert message in experiment.run(f"model.heads.ctc.loss={setting}", status=2).err
    assert not list(tmp_path.iterdir())
