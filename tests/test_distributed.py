"""Real processes over gloo, on the loopback interface."""

import signal
import socket
import threading
from multiprocessing import Pipe
from types import SimpleNamespace

import pytest
import torch
from builders import FAULTY, PLAIN, finish, wait_until

from asrpipe.errors import RunError
from asrpipe.training import launch

# Batches of one or two utterances: some ranks have nothing to do in a step, and dev's five fall unevenly.
UNEVEN = ("train.batch_frames=150", FAULTY, "--stop-stage=4")


def assert_close_runs(many, one):
    torch.testing.assert_close(many.weights(), one.weights(), atol=1e-4, rtol=0)
    for split, keys in {
        "train_epoch": ("loss", "gnorm", "bsz", "rows", "skipped"),
        "valid": ("loss", "rows", "ter"),
    }.items():
        [ours], [theirs] = many.logged(split), one.logged(split)
        assert [ours[key] for key in keys] == pytest.approx([theirs[key] for key in keys], rel=1e-4)
    assert ours["rows"] == 5


def test_two_ranks_equal_one_and_skip_together(experiment, monkeypatch):
    two = experiment.sibling("two")
    monkeypatch.setenv("FAULT", "nan 4 4 0")
    experiment.run(*PLAIN, *UNEVEN)
    monkeypatch.setenv("FAULT", "nan 4 4 1")
    finish(two.start(*PLAIN, *UNEVEN, "train.processes=2", "train.log_every=0.01s"))
    assert_close_runs(two, experiment)
    assert two.logged("train_epoch")[0]["skipped"] == 1


def test_the_users_own_torchrun_with_accumulation(experiment, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    torchrun = f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port} -m asrpipe"
    two = experiment.sibling("two")
    experiment.run(*PLAIN, FAULTY)
    output = finish(two.start(*PLAIN, FAULTY, "train.micro_batches=2", launcher=torchrun.split()))
    assert_close_runs(two, experiment)
    assert output.count("| test | graph") == 1


def test_three_ranks_stop_together_and_resume_to_the_same_bits(experiment, monkeypatch):
    options, broken = (*UNEVEN, "train.epochs=1", "train.processes=3"), experiment.sibling("broken")
    finish(experiment.start(*options))
    assert experiment.logged("valid")[0]["rows"] == 5
    with monkeypatch.context() as patch:
        patch.setenv("FAULT", "SIGTERM 6 6 2")
        assert "stopped by a signal at step 8" in finish(broken.start(*options), status=1)
    finish(broken.start(*options))
    assert torch.equal(broken.weights(), experiment.weights())


@pytest.mark.parametrize(
    ("fault", "message"), [("oom", "rank 1 ran out of memory"), ("SIGKILL", "rank 1 died (SIGKILL)")]
)
def test_a_failing_rank_ends_the_run_resumably(experiment, monkeypatch, fault, message):
    monkeypatch.setenv("FAULT", f"{fault} 4 4 1")
    output = finish(experiment.start(*UNEVEN, "train.processes=2", "train.checkpoint_every=2"), status=1)
    assert message in output and "Traceback" not in output
    assert "resuming at step 2" in experiment.run(*UNEVEN, "train.micro_batches=2").err


def stand_in_ranks(count):
    pipes = [Pipe() for _ in range(count)]
    processes = [SimpleNamespace(pipe=ours, describe_exit=lambda: "SIGKILL") for ours, _ in pipes]
    return processes, [theirs for _, theirs in pipes]


def test_a_dead_rank_is_named_although_its_peer_complains_first():
    processes, (peer, dying) = stand_in_ranks(2)
    peer.send(RuntimeError("connection closed by peer"))
    threading.Timer(0.2, dying.close).start()
    with pytest.raises(RunError, match=r"rank 1 died \(SIGKILL\)"):
        launch._wait_for_ranks(processes)


def test_a_ranks_own_error_is_raised_while_its_peer_hangs(monkeypatch):
    monkeypatch.setattr(launch, "_SECONDS_FOR_A_CAUSE", 0.01)
    processes, (_hanging, failing) = stand_in_ranks(2)
    failing.send(RuntimeError("shapes do not match"))
    with pytest.raises(RuntimeError, match="shapes do not match"):
        launch._wait_for_ranks(processes)


def test_no_rank_outlives_a_killed_parent(experiment):
    process = experiment.start(*UNEVEN, "train.processes=2", "train.epochs=9999", "train.workers=1")
    wait_until(lambda: experiment.logged("train"))
    process.kill()
    finish(process, status=-signal.SIGKILL)
