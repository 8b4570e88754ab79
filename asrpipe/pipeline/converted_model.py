"""Evaluating a published model, which must first become a checkpoint file."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.files import link_or_copy
from asrpipe.inference.checkpoint import Checkpoint, weights_digest, write_checkpoint
from asrpipe.inference.checkpoint_model import CheckpointModel
from asrpipe.inference.loading import LoadedModel
from asrpipe.pipeline.plan import Plan
from asrpipe.workflow.record import Inputs, hash_of
from asrpipe.workflow.task import Context, Task


@dataclass
class ConvertedModel(Task):
    """A published model as a checkpoint file, which the jobs of stage 5 can read."""

    stage = "train"

    checkpoint: Checkpoint
    file_name: str

    def reads(self) -> list[Path]:
        return []

    def inputs(self) -> Inputs:
        return {"the model": hash_of([weights_digest(self.checkpoint), self.checkpoint["units"], self.file_name])}

    def build(self, folder: Path, context: Context) -> None:
        write_checkpoint(folder / self.file_name, self.checkpoint)

    def publish(self, context: Context) -> None:
        link_or_copy(self.path / self.file_name, context.root / self.file_name)


def add_converted_model(plan: Plan, model: LoadedModel) -> Path:
    """Return the path that the checkpoint will have."""
    assert isinstance(model, CheckpointModel)
    first_set = plan.tests[0].source
    config = model.checkpoint["config"] | {"data": {"train": first_set, "dev": first_set}}
    task = ConvertedModel(plan.folder.converted_model, model.checkpoint | {"config": config}, f"{model.short_name}.pt")
    return plan.tasks.add(task).path / task.file_name
