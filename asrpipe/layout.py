"""The map of an experiment's folder. No other module spells out a path in it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from asrpipe.errors import InputError

CHECKPOINTS = "checkpoints"
PUBLISHED_PREFIX = "hf:"  # marks a MODEL that is not a path of ours
FINAL_CHECKPOINT = "final.pt"
BEST_CHECKPOINT = "best.pt"
LAST_CHECKPOINT = "last.pt"
PREVIOUS_CHECKPOINT = "previous.pt"
RESULT_FILES = ("results.json", "RESULTS.md", "report.html")
LATTICE_LANG = "lat.lang"  # in a decode folder
TRAINED_ARPA = "lm.arpa"  # in the folder of a trained LM
_DECODER_PREFIX = "graph_"


@dataclass(frozen=True)
class ExperimentFolder:
    """Where each output of an experiment, or of `asrpipe evaluate`, lies below its root."""

    root: Path

    @classmethod
    def of_checkpoint(cls, checkpoint: Path) -> Self | None:
        """The experiment that a checkpoint lies in, or None if it lies anywhere else."""
        folder = cls(checkpoint.parent.parent)
        return folder if checkpoint.parent == folder.checkpoints and folder.config.is_file() else None

    @classmethod
    def of_decoder(cls, decoder_folder: Path) -> tuple[Self, str] | None:
        """The experiment that a decoder's folder lies in and the decoder's name, or None if it lies anywhere else."""
        folder = cls(decoder_folder.parent)
        if decoder_folder.name.startswith(_DECODER_PREFIX) and folder.config.is_file():
            return folder, decoder_folder.name.removeprefix(_DECODER_PREFIX)
        return None

    @classmethod
    def of_first_model(cls, first_model: "ExperimentFolder") -> Self:
        return cls(first_model.root.parents[1])

    # How the experiment was run.

    @property
    def config(self) -> Path:
        return self.root / "config.yaml"

    @property
    def has_run(self) -> bool:
        """Whether `config` was written by a run. Otherwise a file of that name is the user's own."""
        return os.path.isfile(self.config) and (self.run_log.exists() or self.checkpoints.exists())

    @property
    def text_map(self) -> Path:
        """The experiment's own copy of the file that `text.map` names."""
        return self.root / "text.map"

    @property
    def origin(self) -> Path:
        """The mark that tells a folder which was made here from a copy of one."""
        return self.root / ".origin"

    @property
    def lock(self) -> Path:
        return self.root / ".lock"

    @property
    def training_lock(self) -> Path:
        """A cluster's training job may outlive the command that holds `lock`, so it has a lock of its own."""
        return self.root / ".training.lock"

    @property
    def trial(self) -> Path:
        """A scratch folder for the checks that come before a run."""
        return self.root / ".trial"

    @property
    def run_log(self) -> Path:
        return self.root / "log/run.log"

    @property
    def command_log(self) -> Path:
        return self.root / "log/runs.jsonl"

    @property
    def job_logs(self) -> Path:
        return self.root / "log/jobs"

    # Stages 0 to 3.

    def data(self, set_name: str) -> Path:
        return self.root / "data" / set_name

    def round(self, number: int) -> "ExperimentFolder":
        """A model that cleans or transcribes the data of the next round. The last round is the experiment itself."""
        return ExperimentFolder(self.root / "rounds" / str(number))

    def selection(self, round_number: int, name: str) -> Path:
        """The part of a set that was chosen for a round."""
        return self.root / "selections" / f"round{round_number}_{name}"

    def features(self, set_name: str, speed_perturbed: bool = False) -> Path:
        return self.root / "features" / (f"{set_name}.sp" if speed_perturbed else set_name)

    @property
    def augmentation(self) -> Path:
        """The noises and rooms that training draws from."""
        return self.root / "augmentation"

    @property
    def units(self) -> Path:
        return self.root / "lang/units"

    def corpus_file(self, name: str) -> Path:
        return self.root / f"lang/corpus_{name}"

    def trained_lm(self, order: int, over_subwords: bool = False) -> Path:
        return self.root / (f"lang/lm_{order}gram_subword" if over_subwords else f"lang/lm_{order}gram")

    @property
    def flat_start(self) -> Path:
        """The flat start's alignments, if they are not the final ones."""
        return self.root / "align/flat_start"

    @property
    def first_model(self) -> "ExperimentFolder":
        """The training of the network that realigns the data."""
        return ExperimentFolder(self.root / "align/first_model")

    @property
    def network_alignments(self) -> Path:
        return self.root / "align/by_network"

    @property
    def alignments(self) -> Path:
        return self.root / "align/hmms"

    @property
    def phone_strings(self) -> Path:
        return self.root / "align/phone_string"

    def decoder(self, name: str) -> Path:
        """What a decoder searches with, such as a graph, and the weights that were chosen for it."""
        return self.root / f"{_DECODER_PREFIX}{name}"

    def in_each_decoder(self, file_name: str) -> list[Path]:
        return list(self.root.glob(f"{_DECODER_PREFIX}*/{file_name}"))

    # Stage 4.

    @property
    def checkpoints(self) -> Path:
        return self.root / CHECKPOINTS

    @property
    def has_begun_training(self) -> bool:
        """Whether it has saved any weights, if only those of the network that realigns its data."""
        return any(any(folder.checkpoints.glob("*.pt")) for folder in (self, self.first_model))

    @property
    def final_checkpoint(self) -> Path:
        return self.checkpoints / FINAL_CHECKPOINT

    @property
    def training_start(self) -> Path:
        """What the checkpoints' training was started with."""
        return self.checkpoints / ".started.json"

    @property
    def adopted_code(self) -> Path:
        """The plug-in code of checkpoints that hold none themselves."""
        return self.checkpoints / "code.json"

    @property
    def tensorboard(self) -> Path:
        return self.root / "tensorboard"

    @property
    def metrics(self) -> Path:
        return self.root / "log/metrics.jsonl"

    # Stages 5 to 7.

    def logits(self, set_name: str) -> Path:
        return self.root / "logits" / set_name

    def decode(self, decoder: str, set_name: str) -> Path:
        return self.root / f"decode_{decoder}_{set_name}"

    def robustness(self, decoder: str, set_name: str) -> Path:
        return self.root / f"robustness_{decoder}_{set_name}"

    def sources_of_decode(self, decode: Path) -> list[tuple[Path, Path]]:
        """Each decoder's folder and logits that a decode folder's name may stand for, since names have underscores."""
        parts = decode.name.split("_")[1:]
        return [(self.decoder("_".join(parts[:n])), self.logits("_".join(parts[n:]))) for n in range(1, len(parts))]

    def in_each_decode(self, file_name: str) -> list[Path]:
        return list(self.root.glob(f"decode_*/{file_name}"))

    @property
    def training_fit(self) -> Path:
        return self.root / "training_fit"

    @property
    def scoring(self) -> Path:
        return self.root / "scoring"

    @property
    def scored_results(self) -> Path:
        """The original of `results_json`. Unlike that copy, it outlasts a later, partial run."""
        return self.scoring / self.results_json.name

    def wer_details(self, decoder: str, set_name: str) -> Path:
        return self.scoring / f"{decoder}_{set_name}/wer_details"

    @property
    def rounds_json(self) -> Path:
        return self.scoring / "rounds.json"

    @property
    def report_data(self) -> Path:
        return self.scoring / "report.json"

    @property
    def robustness_json(self) -> Path:
        return self.scoring / "robustness.json"

    @property
    def results_json(self) -> Path:
        return self.root / "results.json"

    @property
    def results_markdown(self) -> Path:
        return self.root / "RESULTS.md"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def sweep_json(self) -> Path:
        """It is there if this is the folder of a sweep, and not of one experiment."""
        return self.root / "sweep.json"

    # `asrpipe evaluate`.

    def evaluation(self, model_name: str) -> Path:
        """Where a model is evaluated, unless the user names another folder."""
        return self.root / f"evaluate_{model_name}"

    @property
    def converted_model(self) -> Path:
        """A published model in the form of a checkpoint."""
        return self.root / "model"

    @property
    def own_cache(self) -> Path:
        """The cache of an evaluation that cannot use its experiment's."""
        return self.root / "cache"


def checkpoint_of(model: Path) -> Path:
    """The checkpoint that a path stands for: the final one of an experiment's folder, or else the file itself."""
    if not model.is_dir():
        return model
    folder = ExperimentFolder(model.parent if model.name == CHECKPOINTS else model)
    if folder.final_checkpoint.is_file():
        return folder.final_checkpoint
    for name in (BEST_CHECKPOINT, LAST_CHECKPOINT):
        if (folder.checkpoints / name).is_file():
            raise InputError(
                f"{model} has not finished training. Run it to its end, or name {folder.checkpoints / name}."
            )
    raise InputError(
        f"{model} has no {CHECKPOINTS}/{FINAL_CHECKPOINT}. Name a trained experiment's folder or a checkpoint; "
        "for a Hugging Face folder, put hf: before its path."
    )
