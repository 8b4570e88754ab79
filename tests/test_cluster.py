"""The cluster executor, on submitit's local one; and on Slurm, by `tools/local_slurm.sh tools/test.sh -m slurm`."""

import os
import re
import signal
import subprocess
import threading
from collections import deque
from pathlib import Path

import pytest
import torch
from builders import FAULTY, asrpipe, finish, own_experiment, wait_until
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission

from asrpipe import RunError
from asrpipe.config.load import load_config
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.executors import make_executor
from asrpipe.workflow.executor import GroupJob

real = [
    pytest.mark.slurm,
    pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="there is no Slurm: use tools/local_slurm.sh"),
]
ENDLESS = ("--stop-stage=4", "train.epochs=9999", "train.log_every=1")


@pytest.fixture(params=["submitit_local", pytest.param("slurm", marks=real)])
def cluster(request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), os.pathsep)
    for name in ("SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"):  # as if the command were a job itself
        monkeypatch.setenv(name, "7")
    return f"executor={{type: {request.param}, resources: {{default: {{jobs: 2}}}}}}"


@pytest.fixture(params=[pytest.param("slurm", marks=real)])
def slurm(request):
    return f"executor.type={request.param}"


def job_logs(experiment, name):
    return sorted(experiment.folder.glob(f"log/jobs/{name}/*_log.err"))


def queue():
    return subprocess.check_output(["squeue", "--noheader", "--format=%i"], text=True).split()


def test_a_cluster_gives_the_bytes_of_a_local_run(tmp_path, cluster):
    local, options = own_experiment(tmp_path, "hybrid"), ("data.test=[]", "train.processes=2", "train.threads=1")
    there = local.sibling("there")
    local.run(*options)
    there.run(*options, "--stop-stage=2")
    there.run(*options, cluster, "--stage=3", f"cache_dir={tmp_path}/second")
    assert torch.equal(there.weights("final"), local.weights("final"))
    for pattern in (
        "align/hmms/ali.*.ark",
        "logits/dev/*.ark",
        "decode_graph_dev/hyp.*",
        "decode_graph_dev/lat.1.gz",
        "results.json",
    ):
        ours, theirs = ([path.read_bytes() for path in sorted(run.folder.glob(pattern))] for run in (there, local))
        assert ours == theirs and ours
    counts = [len(job_logs(there, name)) for name in ("align.hmms", "train", "logits.dev", "decode_graph_dev")]
    assert counts == [5, 2, 2, 2]
    assert "epoch 2/2" in (there.folder / "log/run.log").read_text() and not list(there.folder.glob(".shards/*"))


def test_a_cluster_cleans_as_a_local_run_does(finished, experiment, cluster):
    there, options = (
        experiment.sibling("there"),
        ("data.clean=true", f"data.teacher={finished.folder}", "--stop-stage=0"),
    )
    experiment.run(*options)
    there.run(*options, cluster)
    ours, theirs = ((run.folder / "selections/round1_checked/text").read_text() for run in (there, experiment))
    assert ours == theirs and ours and len(job_logs(there, "selections.round1_checked")) == 2


def test_a_rerun_does_only_the_shard_that_failed(tmp_path, cluster):
    experiment, folder, gate = own_experiment(tmp_path), tmp_path / "few", tmp_path / "gate"
    folder.mkdir()
    wav = tmp_path / "dev/s0-dev00.wav"
    (folder / "wav.scp").write_text(f"a {wav}\nb {wav}\nc test -d {gate} && cat {wav} |\n")
    (folder / "text").write_text("a ab\nb ab\nc ab\n")
    options = (f"data={{train: {folder}, dev: {folder}, test: []}}", "--stop-stage=1")
    told = experiment.run(*options, cluster, status=2).err
    assert "1 of 3 shards failed" in told and "recording c" in told and "exit code 1" in told
    assert "Removed 0 entries" in asrpipe("cache", tmp_path / "cache", "--prune").out
    gate.mkdir()
    assert "2 of 3 shards are done already" in experiment.run(*options, cluster).err
    assert len(job_logs(experiment, "features.few")) == 4
    local = experiment.sibling("local")
    local.run(*options, f"cache_dir={tmp_path}/second")
    for ark in ("feats.1.ark", "feats.3.ark", "cmvn.ark"):
        assert len({(run.folder / "features/few" / ark).read_bytes() for run in (experiment, local)}) == 1


def test_a_job_that_is_warned_saves_requeues_and_resumes(experiment, cluster, monkeypatch):
    unbroken = experiment.sibling("unbroken")
    unbroken.train(FAULTY)
    monkeypatch.setenv("FAULT", f"SIGUSR2 {(step := unbroken.checkpoint()['step'] - 3)} {step} 0")
    assert f"resuming at step {step}" in experiment.train(FAULTY, cluster).err
    assert torch.equal(experiment.weights("final"), unbroken.weights("final"))


def test_too_many_time_limits_end_the_run(experiment, cluster, monkeypatch):
    experiment.run("--stop-stage=3")
    monkeypatch.setenv("FAULT", "SIGUSR2 2 2 0")
    options = (FAULTY, cluster, "executor.max_requeues=0", "executor.resources.train.time=6m")
    assert "raise executor.max_requeues" in experiment.train(*options, status=1).err
    assert experiment.checkpoint("last")["step"] == 2


def test_a_lost_rank_ends_the_job_and_is_named(experiment, cluster, monkeypatch):
    experiment.run("--stop-stage=3")
    monkeypatch.setenv("FAULT", "SIGKILL 4 4 1")
    options = (FAULTY, "train.checkpoint_every=2")
    told = experiment.train(*options, cluster, "train.processes=2", status=1).err
    assert re.search(r"job \d+ was killed or failed.*log/jobs/train", told)
    monkeypatch.delenv("FAULT")
    assert "resuming at step 2" in experiment.train(*options).err


def test_ctrl_c_cancels_the_jobs(experiment, cluster):
    experiment.run("--stop-stage=3")
    process = experiment.start(*ENDLESS, cluster)
    wait_until(lambda: experiment.logged("train"))
    process.send_signal(signal.SIGINT)
    assert "cancelled" in finish(process, status=1)
    wait_until(lambda: "slurm" not in cluster or not queue())


def test_a_real_time_limit_and_a_real_preemption(experiment, slurm):
    experiment.run("--stop-stage=3")
    limits = ("executor.resources.train={time: 2m, cpus: 2}", "executor.time_to_save=100s", "train.checkpoint_every=1h")
    process = experiment.start(*ENDLESS, slurm, *limits)
    threading.Thread(target=deque, args=(process.stdout, 0), daemon=True).start()  # or it would fill its pipe

    def resumes():
        return sum(path.read_text().count("resuming at step") for path in job_logs(experiment, "train"))

    wait_until(lambda: resumes() == 1, seconds=150)
    subprocess.run(["scontrol", "update", f"JobId={queue()[0]}", "TimeLimit=60"], check=True)
    subprocess.run(["srun", "--partition=urgent", "--cpus-per-task=2", "true"], check=True)
    wait_until(lambda: resumes() == 2, seconds=150)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 1
    wait_until(lambda: not queue())
    steps = [record["step"] for record in experiment.logged("train")]
    assert steps == list(range(1, experiment.checkpoint("last")["step"] + 1))


def test_a_job_outlives_a_killed_command_and_the_next_one_waits_for_it(experiment, slurm):
    experiment.run("--stop-stage=3")
    process = experiment.start(slurm, "--stop-stage=4", "train.epochs=30")
    wait_until(queue)
    process.kill()
    finish(process, status=-signal.SIGKILL)
    told = experiment.run("train.epochs=30").err
    assert "waiting for the jobs of an earlier command" in told and "after 30 epoch(s)" in told


def test_what_slurm_refuses_is_told(experiment, slurm):
    experiment.run("--stop-stage=3")
    assert "invalid partition" in experiment.run(slurm, "executor.resources.train.partition=nope", status=2).err


def test_jobs_on_another_cluster_are_looked_for_there_and_their_requeues_count(tmp_path, monkeypatch):
    """Scripts that note their arguments stand in for Slurm's commands."""
    for name, output in {
        "sbatch": "Submitted batch job 7 on cluster far",
        "srun": "",
        "squeue": "CLUSTER: far",
    }.items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/{name}.arguments\necho {output}\n')
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), os.pathsep)
    settings = (
        "executor={type: slurm, time_to_save: 30m, resources: {train: {time: 2h, gpus: 1, options: {clusters: far}}}}"
    )
    executor = make_executor(load_config("demo", [settings]).executor, ExperimentFolder(tmp_path), threads=1)
    with pytest.raises(RunError, match="killed or failed"):
        executor.run_group("train", GroupJob(1, print, print))
    assert "--clusters=far" in (tmp_path / "squeue.arguments").read_text()
    script = (tmp_path / "log/jobs/train/7_submission.sh").read_text()
    assert "#SBATCH --time=120\n" in script and "#SBATCH --cpus-per-task=4\n" in script
    handler = SignalHandler(None, None, DelayedSubmission.load(tmp_path / "log/jobs/train/7_submitted.pkl"))
    handler._start_time -= 89 * 60  # Slurm may send its warning a minute early
    assert handler.has_timed_out()


def test_a_stage_takes_what_it_leaves_unset_from_the_default():
    resources = (
        "executor.resources={default: {cpus: 4, time: 1h, options: {qos: a}}, train: {cpus: 8, options: {x: 1}}}"
    )
    executor = load_config("demo", [resources]).executor
    train, decode = executor.resources_for("train"), executor.resources_for("decode")
    assert (train["cpus"], train["time"], train["options"], decode["cpus"]) == (8, "1h", {"qos": "a", "x": "1"}, 4)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("executor.resources.trian.cpus=2", "Did you mean 'train'"),
        ("executor.resources.train.time=04:00:00", "such as 90s"),
        ("executor.resources.decode.time=1m", "decode has 1m"),
        ("executor.resources.decode.nodes=2", "decode takes no 'nodes'"),
        ("executor.resources.train.nodes=2", "has one node"),
    ],
)
def test_wrong_resources_are_refused_at_once(experiment, override, message):
    assert message in experiment.run("executor.type=submitit_local", override, status=2).err
    assert not experiment.folder.exists()


def test_a_prefix_decoder_searches_only_in_the_jobs(finished, tmp_path, monkeypatch):
    local, there = finished.copy_to(tmp_path / "local"), finished.copy_to(tmp_path / "there")
    options = ("train.epochs=8", "decoders.prefix={type: prefix, lm_weights: [0.5, 1], word_penalties: 0}")
    local.run(*options)
    monkeypatch.delattr("asrpipe.decoding.prefix_decoder.prefix_search")  # in this process alone
    there.run(*options, "executor={type: submitit_local, resources: {default: {jobs: 1}}}")
    assert there.results() == local.results() and ("test", "prefix") in there.results()
