"""Cleaning and self-training: the rounds of training that come before an experiment's own.

Each earlier round has a folder that is laid out like an experiment's, and a plan whose tasks join the experiment's
graph. They all count as stage 0, since all that they do is to make its training set. Once the next training has begun
on that, the round has done its work, and is planned no more.
"""

from collections.abc import Sequence

from asrpipe.config.experiment import Config
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.plan import Plan, PlannedRound
from asrpipe.pipeline.sets import SetSource, configured_sets, name_in_round
from asrpipe.pipeline.stages import RESULT_MODULES, TRAINING_MODULES
from asrpipe.pipeline.stages.data import Data, add_data
from asrpipe.pipeline.stages.selected_data import SelectedData
from asrpipe.pipeline.stages.selection import CheckedUtterances, Selection, ShortUtterances, TranscribedSpeech
from asrpipe.pipeline.teacher import Teacher

FIRST_MODEL_MAY_LOSE = 0.6  # the share of its utterances, whose wrong transcripts may not even fit their length


class RoundPlanner:
    """Adds the earlier rounds to an experiment's plan, and gives it the sets that they make."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._data = data = plan.config.data
        self._sets = sets = configured_sets(data)
        self._first_round = 1 if data.teacher else 0
        # A set that needs cleaning may have long recordings, so its dev set is held out of its first selection.
        self._selects_dev = data.clean and data.dev is None
        self._given = add_data(
            plan, SetSource.of(data.train, "data.train", "train") if self._selects_dev else sets.train
        )
        self._untranscribed = [add_data(plan, origin) for origin in sets.untranscribed]

    def add_rounds(self) -> None:
        for number in range(self._first_round, self._data.rounds):
            next_selections = filter(None, [self._selection(number + 1), *self._transcribed(number + 1)])
            if self._plan.forces(Data.stage) or not all(selection.is_in_use for selection in next_selections):
                self._add_earlier_round(number)
        self._give_sets(self._plan, self._data.rounds)

    def _add_earlier_round(self, number: int) -> None:
        folder = self._folder(number)
        config = self._plan.config.model_copy(update={"exp_dir": folder.root, "robustness": None})
        if number == 0 and self._data.clean:
            config = _tolerating_wrong_transcripts(config)
        plan = self._plan.with_same_sets(config)
        self._give_sets(plan, number)
        plan.config = _as_plain_experiment(plan)
        plan.add_stages([*TRAINING_MODULES, *RESULT_MODULES])
        self._plan.tasks.include(plan.tasks, folder.root, stage=Data.stage)
        self._plan.earlier_rounds.append(plan.config)

    def _folder(self, number: int) -> ExperimentFolder:
        return self._plan.folder if number == self._data.rounds else self._plan.folder.round(number)

    # What is chosen for a round.

    def _teacher(self, number: int) -> Teacher:
        device = self._plan.config.device
        if self._data.teacher and number == 1:
            return Teacher(self._data.teacher, is_earlier_round=False, device=device)
        return Teacher(str(self._folder(number - 1).root), is_earlier_round=True, device=device)

    def _students(self, number: int) -> list[ExperimentFolder]:
        """The folders of this round and of all later ones."""
        return [self._folder(later) for later in range(number, self._data.rounds + 1)]

    def _selection(self, number: int) -> Selection | None:
        """The part of the user's transcribed set that a round trains on, unless that is all of it."""
        if not self._data.clean:
            return None
        add, folder, students = self._plan.tasks.add, self._plan.folder, self._students(number)
        if number == 0:
            return add(ShortUtterances(folder.selection(number, "short"), self._given, students))
        return add(CheckedUtterances(folder.selection(number, "checked"), self._given, students, self._teacher(number)))

    def _transcribed(self, number: int) -> list[TranscribedSpeech]:
        if number == 0:
            return []
        tasks = []
        for position, data in enumerate(self._untranscribed, start=1):
            path = self._plan.folder.selection(number, f"transcribed{position}")
            tasks.append(
                self._plan.tasks.add(TranscribedSpeech(path, data, self._students(number), self._teacher(number)))
            )
        return tasks

    # The sets of a round.

    def _give_sets(self, plan: Plan, number: int) -> None:
        """Tell a round's plan its training set, its dev set and its place among the rounds."""
        selection, transcribed = self._selection(number), self._transcribed(number)
        if self._selects_dev:
            dev = self._add_set(plan, self._sets.dev, self._selection(self._first_round))
        else:
            dev = add_data(self._plan, self._sets.dev)
        train = self._sets.train
        if selection or transcribed:
            tests = [add_data(self._plan, origin) for origin in self._sets.tests]
            origin = train._replace(name=name_in_round(train, number))
            held_out = dev if self._selects_dev else None
            evaluated = [dev, *tests] if transcribed else []
            train = self._add_set(plan, origin, selection, transcribed, held_out, evaluated).origin
        plan.dev = dev.origin
        plan.training_sets = {"train": train, "dev": dev.origin}
        earlier = self._folder(number - 1).rounds_json if number > self._first_round else None
        plan.round = PlannedRound(number, is_last=number == self._data.rounds, earlier_results=earlier)

    def _add_set(
        self,
        plan: Plan,
        origin: SetSource,
        selection: Selection | None,
        transcribed: Sequence[TranscribedSpeech] = (),
        held_out: Data | None = None,
        evaluated: Sequence[Data] = (),
    ) -> Data:
        path = plan.folder.data(origin.name)
        origin = origin._replace(source=str(path))
        task = SelectedData(
            path,
            origin,
            plan.reader(origin),
            self._given.streams,
            plan.config.text,
            given=self._given,
            selection=selection,
            transcribed=transcribed,
            held_out=held_out,
            evaluated=evaluated,
        )
        return plan.tasks.add(task)


def _tolerating_wrong_transcripts(config: Config) -> Config:
    train = config.train.model_copy(update={"max_dropped": max(config.train.max_dropped, FIRST_MODEL_MAY_LOSE)})
    align = config.align.model_copy(update={"max_skipped": max(config.align.max_skipped, FIRST_MODEL_MAY_LOSE)})
    return config.model_copy(update={"train": train, "align": align})


def _as_plain_experiment(plan: Plan) -> Config:
    """An earlier round's config as it is stored, so that other commands can take its folder as a model."""
    sets = {name: str(plan.folder.data(origin.name)) for name, origin in plan.training_sets.items()}
    no_rounds = {"clean": False, "untranscribed": [], "teacher": None, "rounds": 1}
    return plan.config.model_copy(update={"data": plan.config.data.model_copy(update=sets | no_rounds)})
