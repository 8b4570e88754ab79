"""Cleaning and self-training: the rounds of training that come before an experiment's own.

Each earlier round has a folder that is laid out like an experiment's, and a plan whose tasks join the experiment's
graph. They all count as stage 0, since all that they do is to make its training set.
"""

from collections.abc import Sequence
from typing import NamedTuple

from asrpipe.config.experiment import Config
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.sets import SetSource, configured_sets
from asrpipe.pipeline.stages import EARLIER_ROUND_MODULES
from asrpipe.pipeline.stages.data import Data, add_data
from asrpipe.pipeline.stages.selected_data import SelectedData
from asrpipe.pipeline.stages.selection import CheckedUtterances, Selection, ShortUtterances, TranscribedSpeech
from asrpipe.pipeline.teacher import Teacher

FIRST_MODEL_MAY_LOSE = 0.6  # the share of its utterances, whose wrong transcripts may not even fit their length


class _RoundSet(NamedTuple):
    """How a round's training set or dev set comes from the user's."""

    given: Data
    selection: Selection | None = None
    transcribed: Sequence[TranscribedSpeech] = ()
    evaluated: Sequence[Data] = ()

    def add_to(self, plan: Plan, suffix: str) -> SetSource:
        origin = self.given.origin
        if not (self.selection or self.transcribed):
            return origin
        name = origin.name + suffix
        path = plan.folder.data(name)
        origin = origin._replace(source=str(path), name=name)
        plan.tasks.add(SelectedData(path, origin, plan.reader(origin), self.given.streams, plan.config.text, *self))
        return origin


class RoundPlanner:
    """Adds the earlier rounds to an experiment's plan, and gives it the sets that they make."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._data = plan.config.data
        sets = configured_sets(self._data)
        self._train, self._dev = add_data(plan, sets.train), add_data(plan, sets.dev)
        self._untranscribed = [add_data(plan, origin) for origin in sets.untranscribed]
        self._evaluated = [self._dev, *(add_data(plan, origin) for origin in sets.tests)]
        self._dev_set = _RoundSet(self._dev)

    def add_rounds(self) -> None:
        teacher = self._first_teacher()
        for number in range(1, self._data.rounds):
            teacher = self._add_earlier_round(number, self._taught_set(number, teacher))
        self._use_sets(self._plan, self._data.rounds, self._taught_set(self._data.rounds, teacher))

    def _folder(self, number: int) -> ExperimentFolder:
        return self._plan.folder if number == self._data.rounds else self._plan.folder.round(number)

    def _first_teacher(self) -> Teacher:
        """A dev set that is held out of a set that needs cleaning may have long recordings too."""
        plan, selection = self._plan, self._plan.folder.selection
        dev_may_be_long = self._data.clean and self._dev.origin.part == "held out"
        if self._data.teacher:
            teacher = Teacher(self._data.teacher, is_earlier_round=False, device=plan.config.device)
            if dev_may_be_long:
                checked = CheckedUtterances(selection(1, "checked_dev"), self._dev, self._folder(1), teacher)
                self._dev_set = _RoundSet(self._dev, plan.tasks.add(checked))
            return teacher

        def short(data: Data, name: str) -> _RoundSet:
            return _RoundSet(data, plan.tasks.add(ShortUtterances(selection(0, name), data, self._folder(0))))

        if dev_may_be_long:
            self._dev_set = short(self._dev, "short_dev")
        return self._add_earlier_round(0, short(self._train, "short") if self._data.clean else _RoundSet(self._train))

    def _taught_set(self, number: int, teacher: Teacher) -> _RoundSet:
        """The training set of a round after the first."""
        add, selection, student = self._plan.tasks.add, self._plan.folder.selection, self._folder(number)
        checked = None
        if self._data.clean:
            checked = add(CheckedUtterances(selection(number, "checked"), self._train, student, teacher))
        transcribed = [
            add(TranscribedSpeech(selection(number, f"transcribed{position}"), data, student, teacher))
            for position, data in enumerate(self._untranscribed, start=1)
        ]
        return _RoundSet(self._train, checked, transcribed, self._evaluated if transcribed else ())

    def _add_earlier_round(self, number: int, train: _RoundSet) -> Teacher:
        """Plan a round that is not the last, and return its model as the next one's teacher."""
        folder = self._folder(number)
        config = self._plan.config.model_copy(update={"exp_dir": folder.root, "robustness": None})
        if number == 0 and self._data.clean:
            config = _tolerating_wrong_transcripts(config)
        plan = self._plan.for_earlier_round(config, student=self._folder(number + 1))
        self._use_sets(plan, number, train)
        plan.config = _as_plain_experiment(plan)
        plan.add_stages(EARLIER_ROUND_MODULES)
        self._plan.tasks.include(plan.tasks, folder.root, stage=Data.stage)
        self._plan.earlier_rounds.append(plan)
        return Teacher(str(folder.root), is_earlier_round=True, device=config.device)

    def _use_sets(self, plan: Plan, number: int, train: _RoundSet) -> None:
        plan.round = number
        plan.dev = self._dev_set.add_to(plan, "_selected")
        plan.training_sets = {"train": train.add_to(plan, f"_round{number}"), "dev": plan.dev}


def _tolerating_wrong_transcripts(config: Config) -> Config:
    train = config.train.model_copy(update={"max_dropped": max(config.train.max_dropped, FIRST_MODEL_MAY_LOSE)})
    align = config.align.model_copy(update={"max_skipped": max(config.align.max_skipped, FIRST_MODEL_MAY_LOSE)})
    return config.model_copy(update={"train": train, "align": align})


def _as_plain_experiment(plan: Plan) -> Config:
    """An earlier round's config as it is stored, so that other commands can take its folder as a model."""
    sets = {name: str(plan.folder.data(origin.name)) for name, origin in plan.training_sets.items()}
    no_rounds = {"clean": False, "untranscribed": [], "teacher": None, "rounds": 1}
    return plan.config.model_copy(update={"data": plan.config.data.model_copy(update=sets | no_rounds)})
