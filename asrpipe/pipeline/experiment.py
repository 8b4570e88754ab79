"""The plan of `asrpipe run`: from a config to the tasks of all its stages."""

from asrpipe.config.experiment import Config
from asrpipe.pipeline.defaults import suited_to_the_data
from asrpipe.pipeline.plan import Plan, SetSource
from asrpipe.pipeline.stages import RESULT_MODULES, TRAINING_MODULES
from asrpipe.training.launch import Launcher, train_locally


def plan_experiment(config: Config, launcher: Launcher = train_locally) -> Plan:
    config = suited_to_the_data(config)
    dev = SetSource(config.data.dev, "data.dev")
    tests = [SetSource(source, "data.test") for source in config.data.test]
    plan = Plan(config, dev, tests, launcher)
    plan.add_stages([*TRAINING_MODULES, *RESULT_MODULES])
    return plan
