"""The training of a model that only prepares the data of a later one."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.experiment import Config
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.align import Alignments
from asrpipe.pipeline.stages.train import Train, plan_model, training_parts
from asrpipe.workflow.record import Inputs, changes, recorded_inputs
from asrpipe.workflow.task import Context


@dataclass
class EarlierTrain(Train):
    """The training of a network that realigns, cleans or transcribes data for the training in the folder `student`.

    Once that one has begun, it refuses changed settings, or is forced past them. This network then stays as long as
    its labels do, since it has done its work.
    """

    stage = "align"

    student: ExperimentFolder
    own_settings: tuple[str, ...]  # those of its inputs that the student's config has keys for, and so still count

    @property
    def _has_served(self) -> bool:
        return self.student.training_start.exists() and recorded_inputs(self.path) is not None

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        if not self._has_served:
            super().check_ahead(pending, context)

    def why_run(self, recorded: Inputs | None, inputs: Inputs) -> str | None:
        if recorded and self._has_served and not self.changes_since(recorded, inputs):
            return None
        return super().why_run(recorded, inputs)

    def changes_since(self, recorded: Inputs, inputs: Inputs) -> list[str]:
        if not self._has_served:
            return super().changes_since(recorded, inputs)
        counted = ("tree", "data.train", "data.dev", *self.own_settings)
        return [change for key, change in changes(recorded, inputs).items() if key in counted]

    def publish(self, context: Context) -> None:
        """Its records stay those of the settings that it was trained with."""


def add_earlier_training(
    plan: Plan, config: Config, alignments: Alignments | None, student: ExperimentFolder, own_settings: tuple[str, ...]
) -> None:
    job, sources = training_parts(plan, config, alignments, is_last=False)
    plan.tasks.add(EarlierTrain(job.folder.checkpoints, job, sources, plan.launcher, student, own_settings))


def add_tasks(plan: Plan) -> None:
    assert plan.student
    add_earlier_training(plan, plan.config, plan.alignments, plan.student, own_settings=())
    plan_model(plan)
