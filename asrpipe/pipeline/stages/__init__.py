"""The tasks of each stage. Every module here has `add_tasks(plan)`, which adds its tasks to an experiment's plan."""

from asrpipe.errors import InputError

STAGES = ("data", "features", "lang", "align", "train", "evaluate", "decode", "score")
"""The labels by which `--stage` selects tasks. A label's position is its number."""

TRAINING_MODULES = ("data", "features", "augmentation", "lang", "align", "realign", "graphs", "train", "fit")
RESULT_MODULES = ("evaluate", "decode", "robustness", "score")
"""The modules that add an experiment's tasks. `asrpipe evaluate` uses only the second group."""


def stage_number(stage: int | str, option: str) -> int:
    """The number of a stage that is given by its number or its name."""
    for number, name in enumerate(STAGES):
        if str(stage) in (str(number), name):
            return number
    raise InputError(f"{option}: expected 0 to {len(STAGES) - 1}, or one of {', '.join(STAGES)}, but got '{stage}'.")
