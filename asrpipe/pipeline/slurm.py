"""The executor for clusters: shards as job arrays, and training as one job of many ranks, through submitit."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from shutil import which
from typing import Any

import submitit

from asrpipe.config.executor import CLUSTER_STAGES, ExecutorConfig
from asrpipe.config.train import seconds
from asrpipe.errors import InputError, RunError, some_of
from asrpipe.files import write_lines
from asrpipe.pipeline.executor import Executor, Job
from asrpipe.pipeline.on_node import OnNode, run_shard, train_as_rank
from asrpipe.pipeline.squeue import JOB_LOGS, job_name, pauses, queued_jobs
from asrpipe.progress import Progress, log
from asrpipe.training.job import TrainJob

LONGEST_ARRAY = 1000  # Slurm's default limit
SHARD_REQUEUES = 2  # a shard starts anew, so more tries seldom help
SECONDS_FOR_A_RESULT = 5  # to show on a network file system

Submitted = Sequence[submitit.Job[Exception | None]]


class Slurm(Executor):
    def __init__(self, config: ExecutorConfig, exp_dir: Path, threads: int) -> None:
        super().__init__(threads)
        self._config, self._exp_dir, self._is_real = config, exp_dir, config.type == "slurm"
        if self._is_real and not all(map(which, ("sbatch", "srun", "squeue"))):
            raise InputError("executor.type: sbatch is not on the path. Run this on a login node, or use local.")
        for stage in CLUSTER_STAGES:
            if seconds(limit := config.resources_for(stage)["time"]) <= seconds(config.time_to_save):
                raise InputError(f"executor.resources: {stage} has {limit}, within executor.time_to_save. Give more.")
        if not self._is_real and config.resources_for("train")["nodes"] > 1:
            raise InputError("executor.resources: submitit_local has one node. Use train.processes for more ranks.")

    def count_shards(self, stage: str, utterances: int) -> int:
        return max(super().count_shards(stage, utterances), min(utterances, self._config.resources_for(stage)["jobs"]))

    def _run(self, stage: str, name: str, jobs: list[Job]) -> None:
        resources, logs, failures = self._config.resources_for(stage), self._exp_dir / JOB_LOGS / name, []
        submitter = self._submitter(stage, logs, SHARD_REQUEUES, nodes=1, ranks=1)
        step = LONGEST_ARRAY if self._is_real else resources["jobs"]
        log.info("  %d job(s); their logs are in %s", len(jobs), logs)
        with Progress(stage, len(jobs), "shard") as progress:
            for first in range(0, len(jobs), step):
                array = jobs[first : first + step]
                submitted = _submit(
                    submitter, [OnNode(partial(run_shard, job), resources["cpus"]) for job in array], stage
                )
                for left in self._watch(submitted):
                    progress.advance(first + len(array) - left - progress.done)
                failures += [_failure(sent) for sent, job in zip(submitted, array, strict=True) if not job.is_done]
        if failures:
            first_failure = min(failures, key=lambda failure: not isinstance(failure, InputError))
            write_lines(logs / "failed", map(str, failures))
            log.warning(
                "%d of %d shards failed, as %s tells. A rerun does only those",
                len(failures),
                len(jobs),
                logs / "failed",
            )
            raise first_failure
        (logs / "failed").unlink(missing_ok=True)

    def train(self, job: TrainJob) -> None:
        resources, logs = self._config.resources_for("train"), self._exp_dir / JOB_LOGS / "train"
        submitter = self._submitter(
            "train", logs, self._config.max_requeues, resources["nodes"], job.config.train.processes
        )
        [sent] = _submit(submitter, [OnNode(partial(train_as_rank, job), resources["cpus"])], "train")
        log.info("  job %s; its logs are in %s", sent.job_id, logs)
        repeated = 0
        for _ in self._watch([sent]):
            repeated = _repeat_log(sent.task(0).paths.stderr, repeated)
        if failures := [failure for rank in range(sent.num_tasks) if (failure := _outcome(sent.task(rank)))]:
            raise min(failures, key=lambda failure: isinstance(failure, _Lost))  # the others miss the one that failed

    def _submitter(self, stage: str, logs: Path, requeues: int, nodes: int, ranks: int) -> submitit.Executor:
        resources = self._config.resources_for(stage)
        minutes, gpus = math.ceil(seconds(resources["time"]) / 60), resources["gpus"]
        common = {"setup": resources["setup"], "signal_delay_s": int(seconds(self._config.time_to_save))}
        if not self._is_real:
            local = submitit.LocalExecutor(logs, requeues)
            local.update_parameters(timeout_min=minutes, tasks_per_node=ranks, gpus_per_node=gpus or 0, **common)
            return local
        slurm = submitit.SlurmExecutor(logs, requeues)
        slurm.update_parameters(
            job_name=job_name(stage, self._exp_dir),
            partition=resources["partition"],
            time=minutes,
            nodes=nodes,
            ntasks_per_node=ranks,
            cpus_per_task=resources["cpus"],
            gpus_per_node=gpus or None,
            mem=resources["memory_gb"] and f"{math.ceil(1024 * resources['memory_gb'])}M",
            array_parallelism=resources["jobs"],
            additional_parameters={"requeue": True} | {key: text or True for key, text in resources["options"].items()},
            srun_args=["--kill-on-bad-exit", f"--cpus-per-task={resources['cpus']}"],  # srun does not inherit the cores
            **common,
        )
        return slurm

    def _watch(self, submitted: Submitted) -> Iterator[int]:
        """How many are in the queue, until none is. submitit would ask sacct, which not every cluster has."""
        try:
            for pause in pauses():
                time.sleep(pause)
                queued = queued_jobs() if self._is_real else {job.job_id for job in submitted if not job.done()}
                yield (left := sum(job.job_id in queued for job in submitted))
                if not left:
                    return
        except (KeyboardInterrupt, GeneratorExit):
            log.info("  cancelling %s", some_of([job.job_id for job in submitted]))
            for job in submitted:
                job.cancel(check=False)
            raise


class _Lost(RunError):
    """A job that ended without one of our own errors."""


def _repeat_log(path: Path, start: int) -> int:
    """Its whole lines from `start` on go to our log. Returns where they end."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(start)
        lines, newline, _ = file.read().rpartition(b"\n")
        for line in lines.decode(errors="replace").splitlines():
            log.info("%s", line)
        return start + len(lines + newline)
    return start


def _submit(submitter: submitit.Executor, works: list[OnNode], stage: str) -> Submitted:
    try:
        return submitter.submit_array(works)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"executor.resources: Slurm refused the {stage} job: {' '.join(str(error).split())}") from None


def _outcome(job: submitit.Job[Any]) -> Exception | None:
    deadline = time.monotonic() + SECONDS_FOR_A_RESULT
    while not job.paths.result_pickle.exists() and time.monotonic() < deadline:
        time.sleep(0.5)
    if job.paths.result_pickle.exists():
        with suppress(submitit.core.utils.FailedJobError):
            return job.result()
    return _lost(job)


def _failure(job: submitit.Job[Any]) -> Exception:
    return (job.paths.result_pickle.exists() and _outcome(job)) or _lost(job)


def _lost(job: submitit.Job[Any]) -> Exception:
    last_words = "".join(f" ({line.strip()})" for line in (job.stderr() or "").strip().splitlines()[-1:])
    return _Lost(
        f"job {job.job_id} was killed or failed{last_words}. See {job.paths.stderr}. If it lacked time or memory, give "
        "it more in executor.resources. To go on, run again (without --force)."
    )
