"""Which of an experiment's jobs are in Slurm's queue."""

import getpass
import os
import re
import subprocess
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from shutil import which
from typing import NamedTuple

from asrpipe.errors import RunError, some_of
from asrpipe.files import digest, locked
from asrpipe.progress import log
from asrpipe.training.job import TRAINING_LOCK

JOB_LOGS = "log/jobs"
LONGEST_PAUSE = 30.0
SECONDS_WITHOUT_ANSWER = 900  # a controller may be restarting


def job_name(stage: str, exp_dir: Path) -> str:
    return f"{stage}.{digest(str(exp_dir.resolve()))[:8]}"


def pauses() -> Iterator[float]:
    """Between looks at the queue: a tenth of the time waited so far, to spare the controller."""
    return (min(0.2 * 1.1 ** min(number, 100), LONGEST_PAUSE) for number in count())


class Queued(NamedTuple):
    name: str
    reason: str  # why it waits


def queued_jobs() -> dict[str, Queued]:
    """This user's jobs that wait or run, by id."""
    command = ["squeue", "--noheader", "--array", "--all", f"--user={getpass.getuser()}", "--format=%i|%r|%j"]
    without_filters = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    deadline = time.monotonic() + SECONDS_WITHOUT_ANSWER
    while (
        done := subprocess.run(command, capture_output=True, text=True, errors="replace", env=without_filters)
    ).returncode:
        if time.monotonic() > deadline:
            raise RunError(f"squeue fails: {' '.join(done.stderr.split())}. Run again when it answers.")
        log.warning("squeue fails, and is asked again: %s", " ".join(done.stderr.split()))
        time.sleep(LONGEST_PAUSE)
    rows = (line.split("|", 2) for line in done.stdout.splitlines() if line.count("|") >= 2)
    return {number: Queued(name, reason) for number, reason, name in rows}


def requeue_if_preempted(job: str) -> None:
    """Slurm takes a job that ends within its grace time for finished."""
    about = subprocess.run(["scontrol", "show", "job", job], capture_output=True, text=True, errors="replace").stdout
    if "JobState=RUNNING" in about and re.search(r"PreemptTime=\d", about):
        subprocess.run(["scontrol", "requeue", job], check=False)


def wait_for_earlier_jobs(exp_dir: Path) -> None:
    """Jobs outlive a command that is killed. Their work counts, and nothing else may write beside them."""

    def ours() -> list[str]:
        return [number for number, job in queued_jobs().items() if job.name.endswith(job_name("", exp_dir))]

    if any((exp_dir / JOB_LOGS).glob("*/*_submission.sh")) and which("squeue") and (jobs := ours()):
        log.info("waiting for the jobs of an earlier command, which scancel would stop: %s", some_of(jobs))
        waits = pauses()
        while ours():
            time.sleep(next(waits))
    with locked(exp_dir / TRAINING_LOCK, lambda: log.info("waiting for the training job of an earlier command")):
        pass
