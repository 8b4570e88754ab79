from typing import Annotated, Any, Literal

from pydantic import AfterValidator, NonNegativeInt, PositiveFloat, PositiveInt, StringConstraints, field_validator

from asrpipe.config.section import Name, NullRemoves, OneOrMany, Section, Text
from asrpipe.config.train import seconds
from asrpipe.errors import nearest

CLUSTER_STAGES = ("features", "align", "train", "evaluate", "decode")


def _time(text: str) -> str:
    if not seconds(text):
        raise ValueError(f"expected a time such as 90s, 30m or 12h, but got '{text}'")
    return text


Time = Annotated[str, AfterValidator(_time)]
OneLine = Annotated[str, StringConstraints(pattern=r"^[^\n\r]*$")]  # it becomes a line of the batch script


class Resources(Section):
    partition: OneLine | None = None
    """Slurm's partition. Here `<name>` is a stage, or `default` for what a stage leaves unset."""
    time: Time | None = None
    """The time limit, such as `90m`. If unset, `4h`."""
    cpus: PositiveInt | None = None
    """The cores, and threads, of each process. If unset, 1."""
    memory_gb: PositiveFloat | None = None
    """The memory on each node."""
    gpus: NonNegativeInt | None = None
    """The GPUs on each node."""
    nodes: PositiveInt | None = None
    """For `train`: the nodes, each with `train.processes` ranks. If unset, 1."""
    jobs: PositiveInt | None = None
    """For the other stages: how many jobs of an array run at once. If unset, 16."""
    options: Annotated[dict[Name, OneLine], NullRemoves] = {}
    """More options of sbatch, such as `{account: speech, qos: long}`. One without a value is `""`."""
    setup: Annotated[list[Text], OneOrMany] = []
    """Shell lines to run first, such as `module load cuda`."""


class ExecutorConfig(Section):
    type: Literal["local", "slurm", "submitit_local"] = "local"
    """Where the work is done. `submitit_local` runs Slurm's jobs on this machine, to try a config without a cluster."""
    resources: Annotated[dict[str, Resources], NullRemoves] = {}
    """What the jobs ask for: under `default`, `features`, `align`, `train`, `evaluate` or `decode`."""
    time_to_save: Time = "5m"
    """This long before its time limit, a job is told to save and requeue. It must outlast a validation."""
    max_array: PositiveInt = 1000
    """The most jobs that are submitted at once. Lower it if your cluster refuses so many."""
    max_requeues: NonNegativeInt = 50
    """How often training may reach its time limit and go on."""

    @field_validator("resources")
    @classmethod
    def _named_by_stage(cls, resources: dict[str, Resources]) -> dict[str, Resources]:
        for name in resources.keys() - {"default", *CLUSTER_STAGES}:
            raise ValueError(f"no jobs are called '{name}'. {nearest(name, ['default', *CLUSTER_STAGES])}")
        for name in resources.keys() - {"default"}:
            if getattr(resources[name], key := "jobs" if name == "train" else "nodes"):
                raise ValueError(f"{name} takes no '{key}'. Leave it out")
        return resources

    @property
    def training_nodes(self) -> int:
        return 1 if self.type == "local" else self.resources_for("train")["nodes"]

    def resources_for(self, stage: str) -> dict[str, Any]:
        merged = Resources(time="4h", cpus=1, nodes=1, jobs=16).model_dump()
        for name in ("default", stage):
            given = self.resources.get(name, Resources()).model_dump(exclude_defaults=True)
            merged |= given | {"options": merged["options"] | given.get("options", {})}
        return merged
