"""The executor for clusters: shards as job arrays, and group jobs as one job of many processes, through submitit."""

import math
import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import submitit

from asrpipe.errors import InputError, RunError, some_of
from asrpipe.files import write_lines
from asrpipe.progress import Progress, log
from asrpipe.workflow.executor import Executor, GroupJob, Job
from asrpipe.workflow.on_node import OnNode, reported_error, run_shard
from asrpipe.workflow.squeue import clusters_of, job_name, polling_pauses, queued_jobs

SHARD_REQUEUES = 2  # a shard starts anew, so more tries seldom help
SECONDS_TO_APPEAR = 120  # a network file system may remember for a minute that a file was missing
USUAL_REASONS = {"None", "Resources", "Priority", "JobArrayTaskLimit", "BeginTime", "Prolog", "Cleaning"}

Submitted = Sequence[submitit.Job[None]]


@dataclass(frozen=True)
class JobResources:
    """What the jobs of one stage ask Slurm for."""

    seconds: float
    cpus: int  # for each process
    nodes: int
    jobs: int  # of an array that run at once
    partition: str | None
    memory_gb: float | None
    gpus: int | None
    options: Mapping[str, str]  # more options of sbatch
    setup: list[str]  # shell lines


@dataclass(frozen=True)
class Cluster:
    """How jobs are submitted."""

    resources: Mapping[str, JobResources]  # by stage
    seconds_to_save: float
    max_array: int
    max_requeues: int
    is_simulated: bool  # by submitit's local executor, on this machine


class Slurm(Executor):
    """Runs the jobs of the workflow in `root` on a Slurm cluster, and waits for them. Their logs go to `logs`."""

    def __init__(self, cluster: Cluster, root: Path, logs: Path, threads: int) -> None:
        super().__init__(threads)
        self._cluster = cluster
        self._root = root
        self._logs = logs

    def count_shards(self, stage: str, items: int) -> int:
        enough_to_fill_the_array = min(items, self._cluster.resources[stage].jobs)
        return max(super().count_shards(stage, items), enough_to_fill_the_array)

    def _run(self, stage: str, name: str, jobs: list[Job], single_threaded: bool) -> None:
        resources = self._cluster.resources[stage]
        logs = self._logs / name
        submitter = self._submitter(stage, logs, SHARD_REQUEUES, nodes=1, processes_per_node=1)
        array_size = resources.jobs if self._cluster.is_simulated else self._cluster.max_array
        log.info("  %d job(s); their logs are in %s", len(jobs), logs)
        failures: list[Exception] = []
        with Progress(stage, len(jobs), "shard") as progress:
            for first in range(0, len(jobs), array_size):
                array = jobs[first : first + array_size]
                works = [OnNode(partial(run_shard, job), resources.cpus) for job in array]
                submitted = _submit(submitter, works, stage)
                self._wait(submitted, partial(_show_progress, progress, first + len(array)))
                failures += filter(None, map(_shard_failure, submitted, array))
        failure_list = logs / "failed"
        if failures:
            write_lines(failure_list, map(str, failures))
            message = "%d of %d shards failed, as %s tells. A rerun does only those"
            log.warning(message, len(failures), len(jobs), failure_list)
            input_errors = [failure for failure in failures if isinstance(failure, InputError)]
            raise (input_errors or failures)[0]
        failure_list.unlink(missing_ok=True)

    def run_group(self, stage: str, job: GroupJob) -> None:
        resources = self._cluster.resources[stage]
        logs = self._logs / stage
        submitter = self._submitter(stage, logs, self._cluster.max_requeues, resources.nodes, job.processes_per_node)
        [submitted] = _submit(submitter, [OnNode(job.run_on_node, resources.cpus)], stage)
        log.info("  job %s; its logs are in %s", submitted.job_id, logs)
        self._wait([submitted], _LogRepeater(submitted.task(0).paths.stderr))
        if failure := _failure(submitted):
            raise failure

    def _submitter(
        self, stage: str, logs: Path, requeues: int, nodes: int, processes_per_node: int
    ) -> submitit.Executor:
        resources = self._cluster.resources[stage]
        minutes = math.ceil(resources.seconds / 60)
        common = {"setup": resources.setup, "signal_delay_s": int(self._cluster.seconds_to_save)}
        if self._cluster.is_simulated:
            local = submitit.LocalExecutor(logs, requeues)
            local.update_parameters(
                timeout_min=minutes, tasks_per_node=processes_per_node, gpus_per_node=resources.gpus or 0, **common
            )
            return local
        options = {key: value or True for key, value in resources.options.items()}  # True is a flag without a value
        # submitit counts a warning against the requeues only if it comes near the time that it was told.
        minutes_until_warning = max(1, math.floor((resources.seconds - self._cluster.seconds_to_save) / 60))
        slurm = submitit.SlurmExecutor(logs, requeues)
        slurm.update_parameters(
            job_name=job_name(stage, self._root),
            partition=resources.partition,
            time=minutes_until_warning,
            nodes=nodes,
            ntasks_per_node=processes_per_node,
            cpus_per_task=resources.cpus,
            gpus_per_node=resources.gpus or None,
            mem=f"{math.ceil(1024 * resources.memory_gb)}M" if resources.memory_gb else None,
            array_parallelism=resources.jobs,
            additional_parameters={"time": minutes, "requeue": True} | options,
            srun_args=["--kill-on-bad-exit", f"--cpus-per-task={resources.cpus}"],  # srun does not inherit the cores
            **common,
        )
        return slurm

    def _wait(self, submitted: Submitted, report: Callable[[int], None]) -> None:
        """Report how many jobs are in the queue, until none is. submitit would ask sacct, which some clusters lack."""
        known_reasons = set(USUAL_REASONS)
        try:
            for pause in polling_pauses():
                time.sleep(pause)
                reasons = self._reasons_to_wait(submitted)
                for reason in sorted(set(reasons) - known_reasons):
                    log.info("  Slurm says of a job: %s", reason)
                known_reasons.update(reasons)
                report(len(reasons))
                if not reasons:
                    return
        except KeyboardInterrupt:
            self._cancel(submitted)
            raise

    def _reasons_to_wait(self, submitted: Submitted) -> list[str]:
        """Slurm's reason for each of the jobs that are still in the queue."""
        if self._cluster.is_simulated:
            return ["None" for job in submitted if not job.done()]
        queued = queued_jobs(clusters_of(submitted[0].paths.submission_file))
        return [queued[job.job_id].reason for job in submitted if job.job_id in queued]

    def _cancel(self, submitted: Submitted) -> None:
        if self._cluster.is_simulated:
            for job in submitted:
                job.cancel()
        else:
            array_ids = {job.job_id.partition("_")[0] for job in submitted}
            clusters = clusters_of(submitted[0].paths.submission_file)
            subprocess.run(["scancel", "--quiet", *clusters, *array_ids], check=False)
        log.info("  cancelled %s", some_of([job.job_id for job in submitted]))


def _show_progress(progress: Progress, submitted: int, queued: int) -> None:
    progress.advance(submitted - queued - progress.done)


@dataclass
class _LogRepeater:
    """Copies the new whole lines of a job's log to ours, each time that it is called."""

    path: Path
    offset: int = 0

    def __call__(self, queued: int) -> None:
        try:
            with open(self.path, "rb") as file:
                file.seek(self.offset)
                whole_lines, newline, _ = file.read().rpartition(b"\n")
        except OSError:  # the job has not started yet
            return
        self.offset += len(whole_lines + newline)
        for line in whole_lines.decode(errors="replace").splitlines():
            log.info("%s", line)


def _submit(submitter: submitit.Executor, works: list[OnNode], stage: str) -> Submitted:
    users_settings = {
        name: value for name, value in os.environ.items() if name == "SLURM_CONF" or name.startswith("SBATCH_")
    }
    try:
        with submitit.helpers.clean_env():  # the command may itself be a job, whose shape ours must not inherit
            os.environ.update(users_settings)
            return submitter.submit_array(works)
    except submitit.core.utils.FailedJobError as error:
        reason = " ".join(str(error).split())
        raise InputError(f"executor.resources: Slurm refused the {stage} job: {reason}") from None


def _failure(job: submitit.Job[None]) -> Exception | None:
    """Why a job failed, or None if it did not. One process's own error explains why the others failed."""
    processes = [job.task(rank) for rank in range(job.num_tasks)]
    for process in processes:
        if error := reported_error(process.paths):
            return error
    failed = [process for process in processes if not process.paths.result_pickle.exists() or process.exception()]
    if not failed:
        return None
    log_path = failed[0].paths.stderr
    lines = log_path.read_text(errors="replace").strip().splitlines() if log_path.exists() else []
    last_words = f" ({lines[-1].strip()})" if lines else ""
    return RunError(
        f"job {job.job_id} was killed or failed{last_words}. See {log_path}. If it lacked "
        "time or memory, give it more in executor.resources. To go on, run again (without --force)."
    )


def _shard_failure(submitted: submitit.Job[None], job: Job) -> Exception | None:
    deadline = time.monotonic() + SECONDS_TO_APPEAR
    while not job.is_done:
        if failure := _failure(submitted):
            return failure
        if time.monotonic() > deadline:
            return RunError(
                f"job {submitted.job_id} made {job.folder}, which cannot be seen here. Use a shared folder."
            )
        time.sleep(1)
    return None
