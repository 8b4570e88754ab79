"""The `executor` section, which says whether the work runs on this machine or on a cluster."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints, field_validator

from asrpipe.config.section import Name, NullRemoves, OneOrMany, Section, Text
from asrpipe.config.train import seconds
from asrpipe.errors import nearest

CLUSTER_STAGES = ("features", "align", "train", "evaluate", "decode")
CORES_FOR_A_GPU = 4  # one drives it, and the others load its batches


def _check_time(text: str) -> str:
    if not seconds(text):
        raise ValueError(f"expected a time such as 90s, 30m or 12h, but got '{text}'")
    return text


Time = Annotated[str, AfterValidator(_check_time)]
OneLine = Annotated[str, StringConstraints(pattern=r"^[^\n\r]*$")]  # it becomes a line of the batch script


class Resources(Section):
    """The resources that one stage's jobs ask of the cluster. An unset key is taken from the entry `default`."""

    partition: OneLine | None = None
    """The Slurm partition. Here `<name>` is a stage, or `default` for the keys that a stage leaves unset."""
    time: Time | None = None
    """The time limit, such as `90m`. If it is unset, it is `4h`."""
    cpus: PositiveInt | None = None
    """The number of cores, and of threads, for each process. If it is unset, it is 1, or with `gpus` 4."""
    memory_gb: PositiveFloat | None = None
    """The memory on each node, in gigabytes."""
    gpus: NonNegativeInt | None = None
    """The number of GPUs on each node."""
    nodes: PositiveInt | None = None
    """The number of nodes for `train`, each of which runs `train.processes` ranks. If it is unset, it is 1."""
    jobs: PositiveInt | None = None
    """How many jobs of an array run at once, in every stage but `train`. If it is unset, it is 16."""
    options: Annotated[dict[Name, OneLine], NullRemoves] = {}
    """More options for sbatch, such as `{account: speech, qos: long}`. Give `""` to an option that takes no value."""
    setup: Annotated[list[Text], OneOrMany] = []
    """Shell lines to run first, such as `module load cuda`."""


class ExecutorConfig(Section):
    """The `executor` section: where jobs run, and what they ask of a cluster."""

    type: Literal["local", "slurm", "submitit_local"] = "local"
    """Where the work is done. `submitit_local` runs Slurm's jobs on this machine, to try a config without a cluster."""
    resources: Annotated[dict[str, Resources], NullRemoves] = {}
    """What the jobs ask for. The entries are `default`, `features`, `align`, `train`, `evaluate` and `decode`."""
    time_to_save: Time = "5m"
    """A job is told to save and requeue this long before its time limit. It must be longer than a validation."""
    max_array: PositiveInt = 1000
    """The most jobs that are submitted at once. Lower it if your cluster refuses so many."""
    max_requeues: NonNegativeInt = 50
    """How many times training may reach its time limit and be requeued."""

    @field_validator("resources")
    @classmethod
    def _check_stages(cls, resources: dict[str, Resources]) -> dict[str, Resources]:
        known_names = ["default", *CLUSTER_STAGES]
        for name in resources:
            if name not in known_names:
                raise ValueError(f"no jobs are called '{name}'. {nearest(name, known_names)}")
        for name, stage_resources in resources.items():
            # Training is one job on several nodes. Every other stage is an array of jobs on one node each.
            refused_key = "jobs" if name == "train" else "nodes"
            if name != "default" and getattr(stage_resources, refused_key):
                raise ValueError(f"{name} takes no '{refused_key}'. Leave it out")
        return resources

    @property
    def training_nodes(self) -> int:
        return 1 if self.type == "local" else self.resources_for("train")["nodes"]

    def resources_for(self, stage: str) -> dict[str, Any]:
        """Return every resource of a stage. Its own entry overrides `default`, which overrides built-in values."""
        merged = Resources(time="4h", nodes=1, jobs=16).model_dump()
        for name in ("default", stage):
            given = self.resources.get(name, Resources()).model_dump(exclude_defaults=True)
            options = merged["options"] | given.get("options", {})
            merged |= given
            merged["options"] = options
        merged["cpus"] = merged["cpus"] or (CORES_FOR_A_GPU if merged["gpus"] else 1)
        return merged
