"""The executor for clusters: shards as job arrays, and training as one job of many ranks, through submitit."""

import math
import os
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from shutil import which

import submitit

from asrpipe.config.executor import CLUSTER_STAGES, ExecutorConfig
from asrpipe.config.train import seconds
from asrpipe.errors import InputError, RunError, some_of
from asrpipe.files import write_lines
from asrpipe.pipeline.executor import Executor, Job
from asrpipe.pipeline.on_node import OnNode, error_of, run_shard, train_as_rank
from asrpipe.pipeline.squeue import JOB_LOGS, job_name, pauses, queued_jobs
from asrpipe.progress import Progress, log
from asrpipe.training.job import TrainJob

SHARD_REQUEUES = 2  # a shard starts anew, so more tries seldom help
SECONDS_TO_APPEAR = 120  # a network file system may remember for a minute that a file was missing
USUAL_REASONS = {"None", "Resources", "Priority", "JobArrayTaskLimit", "BeginTime", "Prolog", "Cleaning"}

Submitted = Sequence[submitit.Job[None]]


class Slurm(Executor):
    def __init__(self, config: ExecutorConfig, exp_dir: Path, threads: int) -> None:
        super().__init__(threads)
        self._config, self._exp_dir, self._is_real = config, exp_dir, config.type == "slurm"
        if self._is_real and not all(map(which, ("sbatch", "srun", "squeue"))):
            raise InputError("executor.type: sbatch is not on the path. Run this on a login node, or use local.")
        for stage in CLUSTER_STAGES:
            if seconds(limit := config.resources_for(stage)["time"]) <= seconds(config.time_to_save):
                raise InputError(f"executor.resources: {stage} has {limit}, within executor.time_to_save. Give more.")
        if not self._is_real and config.training_nodes > 1:
            raise InputError("executor.resources: submitit_local has one node. Use train.processes for more ranks.")

    def count_shards(self, stage: str, utterances: int) -> int:
        return max(super().count_shards(stage, utterances), min(utterances, self._config.resources_for(stage)["jobs"]))

    def _run(self, stage: str, name: str, jobs: list[Job]) -> None:
        resources, logs = self._config.resources_for(stage), self._exp_dir / JOB_LOGS / name
        failures: list[Exception] = []
        submitter = self._submitter(stage, logs, SHARD_REQUEUES, nodes=1, ranks=1)
        step = self._config.max_array if self._is_real else resources["jobs"]
        log.info("  %d job(s); their logs are in %s", len(jobs), logs)
        with Progress(stage, len(jobs), "shard") as progress:
            for first in range(0, len(jobs), step):
                array = jobs[first : first + step]
                submitted = _submit(
                    submitter, [OnNode(partial(run_shard, job), resources["cpus"]) for job in array], stage
                )
                self._wait(submitted, partial(_show, progress, first + len(array)))
                failures += filter(None, map(_shard_failure, submitted, array))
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
        self._wait([sent], _LogRepeater(sent.task(0).paths.stderr))
        if failure := _failure(sent):
            raise failure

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

    def _wait(self, submitted: Submitted, report: Callable[[int], None]) -> None:
        """Reports how many are in the queue, until none is. submitit would ask sacct, which not every cluster has."""
        told = set(USUAL_REASONS)
        try:
            for pause in pauses():
                time.sleep(pause)
                reasons = self._reasons(submitted)
                for reason in sorted(set(reasons) - told):
                    log.info("  Slurm says of a job: %s", reason)
                told.update(reasons)
                report(len(reasons))
                if not reasons:
                    return
        except KeyboardInterrupt:
            self._cancel(submitted)
            raise

    def _reasons(self, submitted: Submitted) -> list[str]:
        """For each job in the queue, why it waits."""
        if not self._is_real:
            return ["None" for job in submitted if not job.done()]
        queued = queued_jobs()
        return [queued[job.job_id].reason for job in submitted if job.job_id in queued]

    def _cancel(self, submitted: Submitted) -> None:
        if self._is_real:
            subprocess.run(["scancel", "--quiet", *{job.job_id.partition("_")[0] for job in submitted}], check=False)
        else:
            for job in submitted:
                job.cancel()
        log.info("  cancelled %s", some_of([job.job_id for job in submitted]))


def _show(progress: Progress, submitted: int, queued: int) -> None:
    progress.advance(submitted - queued - progress.done)


@dataclass
class _LogRepeater:
    path: Path
    start: int = 0

    def __call__(self, queued: int) -> None:
        with suppress(OSError), open(self.path, "rb") as file:
            file.seek(self.start)
            lines, newline, _ = file.read().rpartition(b"\n")
            self.start += len(lines + newline)
            for line in lines.decode(errors="replace").splitlines():
                log.info("%s", line)


def _submit(submitter: submitit.Executor, works: list[OnNode], stage: str) -> Submitted:
    users = {name: value for name, value in os.environ.items() if name == "SLURM_CONF" or name.startswith("SBATCH_")}
    try:
        with submitit.helpers.clean_env():  # the command may itself be a job, whose shape ours must not inherit
            os.environ.update(users)
            return submitter.submit_array(works)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"executor.resources: Slurm refused the {stage} job: {' '.join(str(error).split())}") from None


def _failure(job: submitit.Job[None]) -> Exception | None:
    """A rank's own error explains why the others failed."""
    ranks = [job.task(rank) for rank in range(job.num_tasks)]
    if error := next(filter(None, (error_of(rank.paths) for rank in ranks)), None):
        return error
    if not (failed := [rank for rank in ranks if not rank.paths.result_pickle.exists() or rank.exception()]):
        return None
    path = failed[0].paths.stderr
    lines = path.read_text(errors="replace").strip().splitlines() if path.exists() else []
    return RunError(
        f"job {job.job_id} was killed or failed{f' ({lines[-1].strip()})' if lines else ''}. See {path}. If it lacked "
        "time or memory, give it more in executor.resources. To go on, run again (without --force)."
    )


def _shard_failure(sent: submitit.Job[None], job: Job) -> Exception | None:
    deadline = time.monotonic() + SECONDS_TO_APPEAR
    while not job.is_done:
        if failure := _failure(sent):
            return failure
        if time.monotonic() > deadline:
            return RunError(f"job {sent.job_id} made {job.folder}, which cannot be seen here. Use a shared folder.")
        time.sleep(1)
    return None
