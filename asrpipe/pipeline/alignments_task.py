"""What all the tasks of stage 3 share: the HMMs and the labels that they make of their alignments."""

from abc import abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asrpipe.config.align import AlignConfig
from asrpipe.errors import InputError
from asrpipe.files import write_text
from asrpipe.kaldi.tables import read_table
from asrpipe.lang.hmms import Hmms
from asrpipe.pipeline.stages.lang import UnitsAndLabels
from asrpipe.progress import log
from asrpipe.workflow.record import Inputs, inputs_of
from asrpipe.workflow.task import Storage, Task

Outcomes = Iterable[tuple[str, np.ndarray | Exception]]  # each utterance's transition-ids, or why it has none
KALDI_ALIGNMENTS = "Kaldi's alignments"


@dataclass
class Alignments(Task):
    """The base of the tasks that make HMMs, with a transition-id for each frame of the training and dev sets."""

    stage = "align"
    storage = Storage.LINKED

    config: AlignConfig
    units: UnitsAndLabels
    features: dict[str, Path]  # by set

    @property
    def texts(self) -> dict[str, Path]:
        return {name: data.text for name, data in self.units.data.items()}

    def reads(self) -> list[Path]:
        return [self.units.path, *self.features.values(), *self.texts.values()]

    def source_settings(self, pending: Collection[Path]) -> Inputs:
        """The config keys that the output was or will be made with. Kaldi's alignments count by their content."""
        inputs = self._own_inputs() if self.path in pending else inputs_of(self.path)
        if KALDI_ALIGNMENTS in inputs:
            return {"the alignments in align.kaldi_dir or align.kaldi_dev_dir": inputs[KALDI_ALIGNMENTS]}
        return {f"align.{key}": value for key, value in inputs["align"].items() if key != "max_skipped"}

    @abstractmethod
    def _own_inputs(self) -> Inputs:
        """The inputs that are known without any other task's output."""

    def foresee(self, pending: Collection[Path]) -> Hmms | None:
        """The HMMs as they will be, without their counts; or None if only making them can tell."""
        return None

    def _keys(self, set_name: str) -> list[str]:
        """The utterances that get an alignment."""
        return list(read_table(self.texts[set_name]))

    def _write(self, folder: Path, hmms: Hmms, outcomes: dict[str, Outcomes]) -> None:
        from asrpipe.alignment.archive import NO_ALIGNMENT, describe_failures, write_alignments

        for name, alignments in outcomes.items():
            total = len(self._keys(name))
            written = write_alignments(folder, name, alignments, total, len(hmms.model.pdfs))
            problem = f"{written.failures} of {total} {name} utterances have no usable alignment"
            never_aligned = name == "dev" and list(written.failed) == [NO_ALIGNMENT] and not self.config.kaldi_dev_dir
            too_many = name == "train" and written.failures > self.config.max_skipped * total
            if too_many or not (written.aligned or never_aligned):
                raise InputError(
                    f"{problem}: {describe_failures(written.failed)}. Mend that, or raise align.max_skipped, "
                    f"which is {self.config.max_skipped:g}."
                )
            if not written.aligned:
                log.info("  the dev set has no alignments, so it is validated by decoding")
            elif written.failures:
                log.warning("%s: %s", problem, describe_failures(written.failed))
            if name == "train":
                replace(hmms, counts=written.counts).save(folder)
                pdf_counts = np.bincount(hmms.model.pdfs, written.counts).astype(int)
                write_text(folder / "pdf_counts.txt", f"[ {' '.join(map(str, pdf_counts))} ]\n")
                log.info("  %d utterances, %d frames, %d pdfs", written.aligned, pdf_counts.sum(), len(pdf_counts))
