import os
import subprocess
import sys
from importlib.util import find_spec
from itertools import groupby, pairwise, product
from pathlib import Path

import numpy as np
import pytest
import torch

from asrpipe.models import mmi
from asrpipe.models.mmi import MmiLoss, label_bigram
from asrpipe.models.mmi_cpu_kernel import CompiledRecursions
from asrpipe.models.mmi_recursions import PROB_FLOOR, Recursions

CLASSES, SCALE = 3, 0.4
BIGRAM = label_bigram([np.array([0, 0, 1, 2, 2, 0, 2, 1, 1, 0, 1, 0])], CLASSES)
LOG_PRIORS = np.log([0.5, 0.3, 0.2], dtype=np.float32)


def make_mmi():
    return MmiLoss(BIGRAM, LOG_PRIORS, SCALE, torch.device("cpu"))


def runs_so_far(path):
    return np.cumsum([0, *(a != b for a, b in pairwise(path))])


def by_every_path(logits, labels):
    scores = SCALE * (logits - torch.tensor(LOG_PRIORS)).double()
    paths = list(product(range(CLASSES), repeat=len(labels)))
    steps = torch.tensor([sum(np.log(BIGRAM[a, b]) for a, b in pairwise(path) if a != b) for path in paths])
    totals = scores[torch.arange(len(labels)), torch.tensor(paths)].sum(dim=1) + steps
    is_right = [
        [c for c, _ in groupby(path)] == [c for c, _ in groupby(labels)]
        and abs(runs_so_far(path) - runs_so_far(labels)).max() <= mmi.SLACK
        for path in paths
    ]
    return (totals.logsumexp(0) - totals[is_right].logsumexp(0)).float() / SCALE


def test_the_bigram_is_of_changes_and_staying_is_free():
    np.testing.assert_allclose(BIGRAM, [[1, 2 / 3, 1 / 3], [2 / 3, 1, 1 / 3], [1 / 2, 1 / 2, 1]])


@pytest.mark.parametrize("slack", [1, 4])
@pytest.mark.parametrize("seed", range(3))
def test_loss_and_gradient_are_those_of_brute_force(seed, slack, monkeypatch):
    monkeypatch.setattr(mmi, "SLACK", slack)
    torch.manual_seed(seed)
    logits, labels, lengths = (3 * torch.randn(4, 8, CLASSES)).requires_grad_(), torch.randint(3, (4, 7)), [7, 5, 1, 0]
    labels[0] = torch.tensor([0, 0, 0, 0, 1, 2, 0])  # a path could be three classes ahead
    labels[torch.arange(7) >= torch.tensor(lengths)[:, None]] = -1
    ours = make_mmi()(logits, labels)
    slow = sum(by_every_path(logits[row, :n], labels[row, :n].tolist()) for row, n in enumerate(lengths) if n)
    torch.testing.assert_close(ours, slow, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (ours, slow)), atol=1e-5, rtol=1e-4)


def test_padding_on_either_side_changes_nothing():
    torch.manual_seed(0)
    logits, labels = torch.randn(1, 9, CLASSES, requires_grad=True), torch.tensor([[-1, -1, 0, 1, 1, 2, -1, -1, -1]])
    with_a_dead_end = MmiLoss(label_bigram([np.array([1, 0, 1, 2])], CLASSES), LOG_PRIORS, SCALE, torch.device("cpu"))
    losses = with_a_dead_end(logits, labels), with_a_dead_end(logits[:, 2:6], labels[:, 2:6])
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in losses))


def test_a_long_and_sure_mistake_has_a_finite_loss_and_is_corrected():
    logits = torch.tensor([-300.0, 0, 300]).repeat(1, 2000, 1).requires_grad_()
    labels = torch.tensor([[0] * 1000 + [2] + [1] * 999])
    [gradient] = torch.autograd.grad(loss := make_mmi()(logits, labels), logits)
    assert loss.isfinite() and gradient.isfinite().all() and gradient[0, 0, 0] < -0.9 and gradient[0, -1, 1] < -0.9


@pytest.mark.parametrize("rows, frames", [(1, 1), (1, 30), (43, 30), (0, 5)])
def test_the_cpu_kernel_equals_the_loops(rows, frames):
    torch.manual_seed(rows)
    classes = 70
    bigram = torch.tensor(label_bigram([np.random.default_rng(0).integers(classes - 5, size=400)], classes))
    likelihoods = (torch.rand(rows, frames, classes) ** 20).clamp(min=PROB_FLOOR)
    continues = torch.rand(rows, frames) < 0.9
    ours, slow = (kind(bigram).over_bigram(likelihoods, continues) for kind in (CompiledRecursions, Recursions))
    torch.testing.assert_close(ours, slow, rtol=1e-4, atol=1e-5)


@pytest.fixture
def triton_check(tmp_path):
    """Triton is kept apart, since torch would import it in every training."""
    folder = Path(__file__).parents[1] / ".triton"
    if not (folder.is_dir() or find_spec("triton")):
        pytest.skip("Triton is not installed: run tools/install_oracles.sh")

    def run(name, **variables):
        variables |= {"PYTHONPATH": f"{os.environ['PYTHONPATH']}{os.pathsep}{folder}", "TRITON_HOME": str(tmp_path)}
        command = [sys.executable, Path(__file__).with_name("triton_checks.py"), name]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_the_fused_kernels_equal_the_loops_in_tritons_interpreter(triton_check):
    triton_check("interpret", TRITON_INTERPRET="1")


def test_they_compile_for_a_gpu_and_leave_the_loss_under_a_hundred_operations(triton_check):
    launches = triton_check("compile").split()
    assert {"bigram_kernel", "band_kernel"} < set(launches) and len(launches) < 100
