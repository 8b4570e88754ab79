"""From the `executor` section to the executor that runs a plan's jobs."""

from importlib.util import find_spec
from shutil import which

from asrpipe.config.executor import CLUSTER_STAGES, ExecutorConfig
from asrpipe.config.train import seconds
from asrpipe.errors import InputError
from asrpipe.layout import ExperimentFolder
from asrpipe.training.torchrun import is_under_torchrun
from asrpipe.workflow.executor import Executor


def make_executor(config: ExecutorConfig, folder: ExperimentFolder, threads: int) -> Executor:
    if config.type == "local":
        return Executor(threads)
    _check_cluster(config)
    from asrpipe.workflow.slurm import Cluster, JobResources, Slurm

    resources = {}
    for stage in CLUSTER_STAGES:
        settings = config.resources_for(stage)
        resources[stage] = JobResources(seconds=seconds(settings.pop("time")), **settings)
    cluster = Cluster(
        resources,
        seconds(config.time_to_save),
        config.max_array,
        config.max_requeues,
        is_simulated=config.type == "submitit_local",
    )
    return Slurm(cluster, folder.root, folder.job_logs, threads)


def _check_cluster(config: ExecutorConfig) -> None:
    if is_under_torchrun():
        raise InputError("executor.type: the cluster's job has ranks of its own. Start asrpipe without torchrun.")
    if not find_spec("submitit"):
        raise InputError("executor.type: clusters need submitit. In asrpipe's checkout, run: pip install '.[slurm]'")
    if config.type == "slurm" and not all(map(which, ("sbatch", "srun", "squeue"))):
        raise InputError("executor.type: sbatch is not on the path. Run this on a login node, or use local.")
    for stage in CLUSTER_STAGES:
        limit = config.resources_for(stage)["time"]
        if seconds(limit) <= seconds(config.time_to_save):
            raise InputError(f"executor.resources: {stage} has {limit}, within executor.time_to_save. Give more.")
    if config.type == "submitit_local" and config.training_nodes > 1:
        raise InputError(
            "executor.resources.train.nodes: submitit_local has one node. Set 1, and use train.processes for more."
        )
