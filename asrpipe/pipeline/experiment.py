"""The plan of `asrpipe run`: from a config to the tasks of all its stages."""

from pathlib import Path

from asrpipe.config.experiment import Config
from asrpipe.config.features import AUDIO
from asrpipe.errors import InputError
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.defaults import suited_to_the_data
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.sets import configured_sets
from asrpipe.pipeline.stages import RESULT_MODULES, TRAINING_MODULES
from asrpipe.training.launch import Launcher, train_locally


def plan_experiment(config: Config, launcher: Launcher = train_locally, first_forced_stage: int | None = None) -> Plan:
    if ExperimentFolder(config.exp_dir).sweep_json.exists():
        raise InputError(f"{config.exp_dir} is the folder of a sweep. Use another exp_dir.")
    sets = configured_sets(config.data)
    plan = Plan(config, sets.dev, sets.tests, launcher, first_forced_stage=first_forced_stage)
    plan.config = suited_to_the_data(config, plan.reader(sets.train))
    if config.data.dev is None:
        plan.notes.append(f"data.dev is not set, so {sets.dev.name} was held out of the training set.")
    if config.data.has_rounds:
        _add_rounds(plan)
    plan.add_stages([*TRAINING_MODULES, *RESULT_MODULES])
    return plan


def _add_rounds(plan: Plan) -> None:
    from asrpipe.pipeline.rounds import RoundPlanner

    if plan.config.features.streams != [AUDIO]:
        raise InputError("data.clean and data.untranscribed cut audio, but the features are given. Leave them out.")
    teacher = plan.config.data.teacher
    if teacher and plan.folder.root in (Path(teacher), Path(teacher).parent.parent):
        raise InputError(f"data.teacher: {teacher} is the model that this run would replace. Use another exp_dir.")
    RoundPlanner(plan).add_rounds()
