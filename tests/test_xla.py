"""On XLA's CPU backend. Run with: tools/install_xla.sh && .venv-xla/bin/python -m pytest -m xla tests/test_xla.py"""

import os
from importlib.util import find_spec

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from builders import FAULTY, PLAIN, Experiment
from test_joint_searches import HEADS, random_head

from asrpipe.models import Batch
from asrpipe.models.ctc import ctc_losses
from asrpipe.pipeline.stages.evaluate import stored_scores

pytestmark = pytest.mark.xla


@pytest.fixture(autouse=True)
def xla(monkeypatch):
    if not find_spec("torch_xla"):
        pytest.skip("torch-xla is not installed: see tools/install_xla.sh")
    os.environ["PJRT_DEVICE"] = "CPU"
    import torch_xla.debug.metrics

    torch_xla.debug.metrics.clear_all()
    return torch_xla


def test_the_ctc_loss_equals_pytorchs_without_a_fallback(xla):
    torch.manual_seed(0)
    lengths, label_lengths = torch.tensor([300, 90, 1, 4, 0]), torch.tensor([40, 30, 1, 0, 0])
    labels = torch.randint(1, 4, (5, 40)) * (torch.arange(40) < label_lengths[:, None])
    on_cpu = (3 * torch.randn(5, 300, 6)).requires_grad_()
    logits = on_cpu.detach().to("xla").requires_grad_()
    ours = ctc_losses(logits.log_softmax(2), *(tensor.to("xla") for tensor in (lengths, labels, label_lengths)))
    theirs = F.ctc_loss(on_cpu.log_softmax(2).transpose(0, 1), labels, lengths, label_lengths, reduction="none")
    ours.sum().backward()
    theirs.sum().backward()
    xla.sync()
    torch.testing.assert_close(ours.cpu(), theirs, rtol=1e-5, atol=1e-4)
    torch.testing.assert_close(logits.grad.cpu(), on_cpu.grad, atol=2e-3, rtol=0)
    assert not [name for name in xla.debug.metrics.counter_names() if "aten::" in name]


def test_the_joint_heads_losses_equal_the_cpus_without_a_fallback(xla):
    for kind in HEADS:
        head, logits = random_head(kind, seed=0), 2 * torch.randn(3, 12, 12)
        parts = (
            torch.tensor([12, 5, 0]),
            torch.tensor([[1, 2, 3, 2, 1], [3, 1, 0, 0, 0], [0] * 5]),
            torch.tensor([5, 2, 0]),
        )
        results = []
        for device in ("xla", "cpu"):  # autograd knows only the devices that were open at its first use
            batch = Batch(None, *(part.to(device) for part in parts))
            inputs = logits.to(device).detach().requires_grad_()
            loss, _ = head.to(device).compute_loss(inputs, batch.lengths, batch)
            loss.backward()
            xla.sync()
            results.append((loss.cpu(), inputs.grad.cpu()))
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    assert not [name for name in xla.debug.metrics.counter_names() if "aten::" in name]


def test_the_default_config_settles_after_two_epochs(tones, tmp_path):
    sets = [f"data.{name}={tones / name}" for name in ("train", "dev")]
    experiment, compiles, transfers = Experiment("ctc", tmp_path / "exp"), [], []
    with experiment.trainer(*sets, f"cache_dir={tones}/cache", "device=xla", "train.log_every=3") as trainer:
        for epochs in range(1, 5):
            trainer.config = trainer.config.model_copy(update={"epochs": epochs})
            trainer.run()
            compiles.append(trainer.device.counters()["compiles"])
        assert set(trainer.device.counters()) == {"compiles", "transfers"}, "an operation fell back to the host"
        for repeats in (1, 3):
            trainer.triggers.log_timer._interval = "1h"
            plan = trainer.updates.plan(1) * repeats
            trainer.updates.plan, trainer.state.position = lambda epoch, plan=plan: plan, 0
            before = trainer.device.counters()["transfers"]
            trainer.train_epoch()
            transfers.append(trainer.device.counters()["transfers"] - before)
    assert compiles[0] > 0 and compiles[1] == compiles[3]
    assert transfers == [1, 1]


def on_cpu_with_the_same_batches(experiment, monkeypatch, *options):
    with monkeypatch.context() as patch:
        patch.setattr("asrpipe.devices.base.Device.needs_fixed_shapes", True)
        experiment.run(*options)
    return experiment


def test_losses_weights_and_logits_match_the_cpus(experiment, monkeypatch):
    options = ["model.encoder.dropout=0", "train.optimizers.adamw.eps=1e-2", "train.epochs=1", "train.log_every=1"]
    cpu = on_cpu_with_the_same_batches(experiment.sibling("cpu"), monkeypatch, *options)
    assert "on xla" in experiment.run(*options, "device=auto").err
    for split in ("train", "valid"):
        ours, theirs = ([record["loss"] for record in run.logged(split)] for run in (experiment, cpu))
        assert ours == pytest.approx(theirs, rel=1e-3)
    torch.testing.assert_close(experiment.weights(), cpu.weights(), atol=2e-3, rtol=0)
    ours, theirs = (
        np.concatenate(list(stored_scores(run.folder / "logits/test").values())) for run in (experiment, cpu)
    )
    np.testing.assert_allclose(ours, theirs, atol=0.05)


def test_a_skip_a_stop_and_a_resume_with_accumulation_in_bf16(experiment, monkeypatch):
    options = [FAULTY, "device=xla", "train.epochs=1", "train.micro_batches=2", "train.precision=bf16"]
    monkeypatch.setenv("FAULT", "SIGTERM 4 4 0")
    experiment.train(*options, status=1)
    monkeypatch.setenv("FAULT", "nan 3 3 0")
    assert "resuming at step 2" in experiment.train(*options).err
    assert experiment.logged("train_epoch")[0]["skipped"] == 1 and experiment.weights().isfinite().all()


def test_two_devices_through_spmd(experiment, monkeypatch):
    cpu = on_cpu_with_the_same_batches(experiment.sibling("cpu"), monkeypatch, *PLAIN)
    monkeypatch.setenv("CPU_NUM_DEVICES", "2")
    process = experiment.start(*PLAIN, "device=xla")
    output = process.communicate(timeout=600)[0]
    assert process.returncode == 0 and "2 CPU device(s)" in output, output
    torch.testing.assert_close(experiment.weights(), cpu.weights(), atol=1e-3, rtol=0)


def test_a_hybrid_stays_on_the_device_and_matches_the_cpu(experiment, monkeypatch, xla):
    options = (
        *PLAIN,
        "model.heads.ctc.loss={type: ce, label_smoothing: 0.1}",
        "decoders.greedy=null",
        "--stop-stage=4",
    )
    options += ("train.batching=chunks", "train.chunk_frames=12", "align.rounds=1", "train.mmi.epochs=1")
    options += ("model.encoder.speaker_summary=6", "model.average_shifts=true")
    experiment.run(*options, "device=xla")
    cpu = on_cpu_with_the_same_batches(experiment.sibling("cpu"), monkeypatch, *options)
    torch.testing.assert_close(experiment.weights(), cpu.weights(), atol=1e-4, rtol=0)
    assert not [name for name in xla.debug.metrics.counter_names() if "aten::" in name]
