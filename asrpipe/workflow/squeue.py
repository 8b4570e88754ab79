"""Which of a workflow's jobs are in Slurm's queue."""

import getpass
import os
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from shutil import which
from typing import NamedTuple

from asrpipe.errors import RunError, some_of
from asrpipe.files import digest
from asrpipe.progress import log

FIRST_PAUSE = 0.2
LONGEST_PAUSE = 30.0
SECONDS_WITHOUT_ANSWER = 900  # a controller may be restarting
_CLUSTERS_OPTION = re.compile(r"^#SBATCH --clusters?=(\S+)", re.MULTILINE)


class QueuedJob(NamedTuple):
    """A job that waits or runs."""

    name: str
    reason: str  # why it waits


def job_name(stage: str, root: Path) -> str:
    """A name by which a later command can find the jobs of the workflow in `root`."""
    return f"{stage}.{digest(str(root.resolve()))[:8]}"


def polling_pauses() -> Iterator[float]:
    """The seconds between looks at the queue: about a tenth of the time waited so far, to spare the controller."""
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(1.1 * pause, LONGEST_PAUSE)


def clusters_of(script: Path) -> list[str]:
    """The option with which Slurm's commands find the job of a batch script, if that went to another cluster."""
    names = os.environ.get("SBATCH_CLUSTERS") or ",".join(_CLUSTERS_OPTION.findall(script.read_text(errors="replace")))
    return [f"--clusters={names}"] if names else []


def queued_jobs(clusters: Sequence[str]) -> dict[str, QueuedJob]:
    """This user's jobs that wait or run, by id. `clusters` is from `clusters_of`."""
    rows = (line.split("|", 2) for line in _ask_squeue(clusters).splitlines() if line.count("|") >= 2)
    return {job_id: QueuedJob(name, reason) for job_id, reason, name in rows}


def _ask_squeue(clusters: Sequence[str]) -> str:
    command = ["squeue", "--noheader", "--array", "--all", f"--user={getpass.getuser()}", "--format=%i|%r|%j"]
    without_filters = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    deadline = time.monotonic() + SECONDS_WITHOUT_ANSWER
    while True:
        result = subprocess.run(
            [*command, *clusters], capture_output=True, text=True, errors="replace", env=without_filters
        )
        if result.returncode == 0:
            return result.stdout
        complaint = " ".join(result.stderr.split())
        if time.monotonic() > deadline:
            raise RunError(f"squeue fails: {complaint}. Run again when it answers.")
        log.warning("squeue fails, and is asked again: %s", complaint)
        time.sleep(LONGEST_PAUSE)


def requeue_if_preempted(job_id: str) -> None:
    """Slurm would take a pre-empted job that ends within its grace time for a finished one."""
    status = subprocess.run(["scontrol", "show", "job", job_id], capture_output=True, text=True, errors="replace")
    if "JobState=RUNNING" in status.stdout and re.search(r"PreemptTime=\d", status.stdout):
        subprocess.run(["scontrol", "requeue", job_id], check=False)


def wait_for_earlier_jobs(root: Path, logs: Path) -> None:
    """Jobs outlive a command that is killed. Their work counts, and nothing else may write beside them."""
    scripts = list(logs.glob("*/*_submission.sh"))
    clusters = clusters_of(max(scripts, key=os.path.getmtime)) if scripts else []

    def our_jobs() -> list[str]:
        return [job_id for job_id, job in queued_jobs(clusters).items() if job.name.endswith(job_name("", root))]

    if scripts and which("squeue") and (jobs := our_jobs()):
        log.info("waiting for the jobs of an earlier command, which scancel would stop: %s", some_of(jobs))
        pauses = polling_pauses()
        while our_jobs():
            time.sleep(next(pauses))
