"""Training as one of the processes that a cluster has started."""

import os
from dataclasses import replace

from asrpipe.training.job import TrainJob


def train_as_cluster_rank(job: TrainJob, threads: int) -> None:
    import submitit

    from asrpipe.devices.ranks import Ranks, join_process_group
    from asrpipe.training.assembly import train

    world = submitit.helpers.TorchDistributedEnvironment().export(set_cuda_visible_devices=False, overwrite=True)
    if world.world_size == 1:
        train(job, Ranks(given_cores=threads))
        return
    if world.world_size == world.local_world_size:
        os.environ["MASTER_ADDR"] = "127.0.0.1"
    with join_process_group() as ranks:
        train(job, replace(ranks, given_cores=threads))
