"""What runs inside a cluster job."""

import logging
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import submitit
from submitit.core.utils import JobPaths
from threadpoolctl import threadpool_limits

from asrpipe.errors import InputError, RunError, Stopped
from asrpipe.files import read_json, write_json
from asrpipe.progress import log, log_to_console
from asrpipe.workers import numpy_on_one_thread
from asrpipe.workflow.executor import Job
from asrpipe.workflow.squeue import requeue_if_preempted


@dataclass
class OnNode:
    """What submitit calls in each process of a job. `work` takes the number of threads."""

    work: Callable[[int], None]
    threads: int

    def __call__(self) -> None:
        job = submitit.JobEnvironment()
        for left_by_earlier_try in (job.paths.result_pickle, _error_file(job.paths)):
            left_by_earlier_try.unlink(missing_ok=True)
        log_to_console(logging.ERROR if job.global_rank else logging.INFO)
        os.environ["OMP_NUM_THREADS"] = str(self.threads)  # not every cluster confines a job to its cores
        try:
            with threadpool_limits(self.threads), numpy_on_one_thread():
                self.work(self.threads)
        except submitit.core.utils.UncompletedJobError:
            advice = "Run again, or raise executor.max_requeues or the time in executor.resources."
            _fail(RunError(f"job {job.job_id} reached its time limit too often. {advice}"), job.paths)
        except (InputError, RunError, OSError) as error:
            if isinstance(error, Stopped) and job.cluster == "slurm" and not job.global_rank:
                requeue_if_preempted(job.job_id)
            _fail(error, job.paths)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit requeues what this returns. A group job has saved by then, and goes on from there by itself."""
        return submitit.helpers.DelayedSubmission(self)


def _error_file(paths: JobPaths) -> Path:
    return paths.stderr.with_suffix(".json")


def _fail(error: Exception, paths: JobPaths) -> NoReturn:
    """Leave the error for the command, and end this process."""
    print(f"asrpipe: error: {error}")
    write_json(_error_file(paths), {"message": str(error), "is_input": isinstance(error, InputError)})
    # A bad exit ends the other processes, which could wait for ever. After a stop, the first may have to requeue.
    sys.exit(0 if isinstance(error, Stopped) else 1)


def reported_error(paths: JobPaths) -> Exception | None:
    """The error that a process has left for the command to report, if any."""
    if not _error_file(paths).exists():
        return None
    error = read_json(_error_file(paths))
    error_type = InputError if error["is_input"] else RunError
    return error_type(error["message"])


def run_shard(job: Job, threads: int) -> None:
    log.info("making %s on %s", job.folder, socket.gethostname())
    job.run(threads)
    log.info("done")
