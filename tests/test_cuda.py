"""Run on a machine with a GPU: tools/test.sh -m cuda"""

from contextlib import contextmanager

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from builders import FAULTY, PLAIN, own_experiment
from test_batching import recursion_by_loop
from test_joint_searches import HEADS, random_head

from asrpipe.metrics import Accumulator, Mean
from asrpipe.models import Batch
from asrpipe.models.ctc import ctc_in_tensors, ctc_losses
from asrpipe.models.mmi import MmiLoss, label_bigram
from asrpipe.training.trainer import Trainer

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@contextmanager
def syncs(mode):
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)


@pytest.fixture
def reads_only_at_log_points(monkeypatch):
    flush = Trainer._flush
    monkeypatch.setattr(Trainer, "_flush", lambda *arguments: syncs("default")(flush)(*arguments))
    # PyTorch's CTC may read the lengths, forwards and backwards. Nothing else may wait, so it gets a stand-in.
    monkeypatch.setattr("asrpipe.models.losses.ctc_losses", lambda *arguments: ctc_by_loop(*arguments[:4]))


def ctc_by_loop(*arguments):
    return ctc_in_tensors(*arguments, recursion_by_loop)


@pytest.mark.parametrize(("frames", "longest"), [(60, 10), (1200, 500)])
def test_the_ctc_loss_equals_that_of_the_cpu(frames, longest):
    torch.manual_seed(0)
    lengths, label_lengths = torch.tensor([frames, frames - 9, 1, 4, 0]), torch.tensor([longest, 7, 1, 0, 0])
    labels = torch.randint(1, 6, (5, longest)) * (torch.arange(longest) < label_lengths[:, None])
    on_cpu = (3 * torch.randn(5, frames, 6, dtype=torch.float64)).requires_grad_()
    logits, *rest = (tensor.cuda() for tensor in (on_cpu.detach().float(), lengths, labels, label_lengths))
    ours = ctc_losses(logits.requires_grad_().log_softmax(2), *rest)
    ours.sum().backward()
    theirs = F.ctc_loss(on_cpu.log_softmax(2).transpose(0, 1), labels, lengths, label_lengths, reduction="none")
    theirs.sum().backward()
    torch.testing.assert_close(ours.cpu().double(), theirs, rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(logits.grad.cpu().double(), on_cpu.grad, atol=1e-2, rtol=0)


def test_the_fused_mmi_equals_the_loops_of_the_cpu():
    torch.manual_seed(0)
    labels = torch.randint(1400, (40, 60)).repeat_interleave(3, dim=1)
    bigram = label_bigram(labels.numpy(), 1400)
    labels[1, :30] = labels[2, 70:] = labels[3] = -1
    logits = (6 * torch.randn(40, 180, 1400)).requires_grad_()
    losses = [
        MmiLoss(bigram, np.zeros(1400, np.float32), 0.2, device)(logits.to(device), labels.to(device)).cpu()
        for device in map(torch.device, ("cuda", "cpu"))
    ]
    torch.testing.assert_close(*losses, rtol=1e-4, atol=0)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in losses), rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", HEADS)
def test_a_joint_heads_loss_equals_that_of_the_cpu(kind):
    head, logits = random_head(kind, seed=0), (2 * torch.randn(3, 400, 12)).requires_grad_()
    counts = torch.tensor([200, 7, 0])
    parts = torch.tensor([400, 90, 0]), torch.randint(1, 4, (3, 200)) * (torch.arange(200) < counts[:, None]), counts
    results = []
    for device in ("cpu", "cuda"):
        batch = Batch(None, *(part.to(device) for part in parts))
        loss, _ = head.to(device).compute_loss(logits.to(device), batch.lengths, batch)
        results.append((loss.cpu(), *torch.autograd.grad(loss, logits)))
    torch.testing.assert_close(*results, rtol=1e-2, atol=1e-2)


def test_groups_and_masks_need_no_sync():
    metrics, values = Accumulator(), torch.ones(2, device="cuda")
    with syncs("error"):
        metrics.add({"a": Mean(values, [1, 4], groups=["x", "y"]), "b": Mean(3, 2)}, when=values[0] > 0)
    assert metrics.flush() == {"a": 0.4, "a/x": 1, "a/y": 0.25, "b": 1.5}


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_an_epoch_never_syncs(experiment, monkeypatch, reads_only_at_log_points, precision):
    monkeypatch.setenv("FAULT", "nan 5 5 0")
    options = ["device=cuda", f"train.precision={precision}", "train.micro_batches=2", "train.error_rate=true"]
    with experiment.trainer(FAULTY, *options) as trainer, syncs("error"):
        epoch = trainer.train_epoch()
    assert epoch["skipped"] >= 1 and epoch["loss"] < 5
    assert all(parameter.isfinite().all() for parameter in trainer.model.parameters())


def test_sequence_training_never_syncs(tmp_path, reads_only_at_log_points):
    with own_experiment(tmp_path, "hybrid").trainer("device=cuda", "train.epochs=1", "train.mmi={}") as trainer:
        trainer.train_epoch()  # copies the bigram to the device
        trainer.state.position = 0
        with syncs("error"):
            assert trainer.train_epoch()["mmi_loss"] > 0


def test_an_item_would_be_caught(experiment, monkeypatch, reads_only_at_log_points):
    monkeypatch.setenv("FAULT", "item 2 2 0")
    with (
        experiment.trainer(FAULTY, "device=cuda") as trainer,
        syncs("error"),
        pytest.raises(RuntimeError, match="sync"),
    ):
        trainer.train_epoch()


def test_the_run_matches_the_cpus_and_resumes_there(experiment, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cpu = experiment.sibling("cpu")
    cpu.run(*PLAIN)
    assert "on cuda:0" in experiment.run(*PLAIN, "device=auto").err
    torch.testing.assert_close(experiment.weights(), cpu.weights(), atol=1e-3, rtol=0)
    assert experiment.results() == cpu.results()
    assert "device cuda -> cpu" in experiment.train(*PLAIN, "train.epochs=2").err
    assert "device cpu -> cuda" in experiment.train(*PLAIN, "train.epochs=3", "device=cuda").err


def test_a_real_lack_of_memory_is_recovered_from(experiment, monkeypatch):
    with experiment.trainer("device=cuda") as trainer:
        forward = trainer.model.encoder.forward

        def greedy_for_memory(features, lengths):
            torch.empty(2**42 if len(features) > 3 else 1, device="cuda")
            return forward(features, lengths)

        monkeypatch.setattr(trainer.model.encoder, "forward", greedy_for_memory)
        epoch = trainer.train_epoch()
    assert epoch["oom"] > 0 and epoch["skipped"] == 0
