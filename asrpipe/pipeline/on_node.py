"""What runs inside a cluster job."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from dataclasses import dataclass

import submitit
from threadpoolctl import threadpool_limits

from asrpipe.errors import InputError, RunError
from asrpipe.pipeline.executor import Job
from asrpipe.progress import log, log_to_console
from asrpipe.training.job import TrainJob


@dataclass
class OnNode:
    work: Callable[[int], None]
    threads: int

    def __call__(self) -> Exception | None:
        """An error of ours goes back as it is, to be told once."""
        log_to_console(logging.ERROR if submitit.JobEnvironment().global_rank else logging.INFO)
        os.environ["OMP_NUM_THREADS"] = str(self.threads)  # not every cluster confines a job to its cores
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # submitit ignores it, which would hold up a scancel
        try:
            with threadpool_limits(self.threads):
                self.work(self.threads)
        except (InputError, RunError, OSError) as error:
            print(f"asrpipe: error: {error}")
            return error
        return None

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit requeues what this returns. Training has saved by then, and goes on from there by itself."""
        return submitit.helpers.DelayedSubmission(self)


def run_shard(job: Job, threads: int) -> None:
    log.info("making %s on %s", job.folder, socket.gethostname())
    job.run(threads)
    log.info("done")


def train_as_rank(job: TrainJob, threads: int) -> None:
    from asrpipe.training.assembly import train
    from asrpipe.training.ranks import Ranks, joined

    world = submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    if world.world_size == 1:
        train(job, Ranks())
        return
    if world.world_size == world.local_world_size:
        os.environ["MASTER_ADDR"] = "127.0.0.1"
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    with joined() as ranks:
        train(job, ranks)
