"""Part of stage 2: the language models that are trained in the experiment."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.files import split_fields
from asrpipe.kaldi.tables import read_rows
from asrpipe.lang.arpa import write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.corpus_files import ConfiguredFile
from asrpipe.pipeline.stages.data import add_data
from asrpipe.workflow.record import Inputs, hash_of_files
from asrpipe.workflow.task import Context, Storage, Task

ARPA = "lm.arpa"


@dataclass
class TrainedLm(Task):
    """A Kneser-Ney model of the training text."""

    stage = "lang"
    storage = Storage.LINKED

    text: Path
    order: int

    def reads(self) -> list[Path]:
        return [self.text]

    def inputs(self) -> Inputs:
        return {"training text": hash_of_files(self.text), "lm_order": self.order}

    def build(self, folder: Path, context: Context) -> None:
        sentences = (split_fields(line) for _, _, line in read_rows(self.text))
        write_arpa(folder / ARPA, *train_kneser_ney(sentences, self.order))


def add_trained_lm(plan: Plan, order: int, key: str) -> ConfiguredFile:
    text = add_data(plan, plan.training_sets["train"]).text
    task = plan.tasks.add(TrainedLm(plan.folder.trained_lm(order), text, order))
    return ConfiguredFile(task.path / ARPA, key, task.path)
