"""Where the numbers go: the progress bar, log/metrics.jsonl and TensorBoard."""

import json
import math
import textwrap
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

from asrpipe.board import EventWriter
from asrpipe.config.features import FeaturesConfig
from asrpipe.config.yaml_text import dump_yaml
from asrpipe.files import append_json_line, write_lines
from asrpipe.lang.classes import Classes
from asrpipe.layout import ExperimentFolder
from asrpipe.markdown import table
from asrpipe.training.state import TrainState
from asrpipe.training.validation import ValidationResult

_SHORT_FORMS = {
    "loss": "loss {:.3f}",
    "mmi_loss": "mmi {:.3f}",
    "accuracy": "accuracy {:.1f}%",
    "ter": "ter {:.2f}%",
    "wer": "wer {:.2f}%",
    "gnorm": "gnorm {:.2f}",
    "lr": "lr {:.1e}",
    "audio_per_second": "{:.0f}x real time",
}


def summary(values: Mapping[str, float]) -> str:
    """The main metrics on one line."""
    shown = [key for key in _SHORT_FORMS if key in values]
    if "accuracy" in shown and "ter" in shown:  # they say the same
        shown.remove("ter")
    parts = [_SHORT_FORMS[key].format(values[key]) for key in shown]
    parts += [f"{key} {values[key]:.0f}" for key in ("skipped", "oom") if values.get(key)]
    return ", ".join(parts)


class PictureSettings(NamedTuple):
    """What is needed to draw an utterance's posteriors under its spectrogram."""

    classes: Classes
    features: FeaturesConfig
    subsampling: int


class Dashboard(ABC):
    """The place where a run's metrics are shown and kept."""

    @abstractmethod
    def write(self, split: str, values: Mapping[str, float], state: TrainState) -> None:
        """`split` is train (for a log interval), train_epoch or valid."""

    @abstractmethod
    def show_validation(self, result: ValidationResult, state: TrainState) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:  # noqa: B027
        pass


class NullDashboard(Dashboard):
    """The dashboard of every rank but the first. It shows nothing."""

    def write(self, split: str, values: Mapping[str, float], state: TrainState) -> None:
        pass

    def show_validation(self, result: ValidationResult, state: TrainState) -> None:
        pass


class FileDashboard(Dashboard):
    """Writes log/metrics.jsonl and TensorBoard's files. What an earlier run wrote after `state` is forgotten."""

    def __init__(
        self, folder: ExperimentFolder, settings: Mapping[str, object], picture: PictureSettings, state: TrainState
    ) -> None:
        self._picture = picture
        self._metrics_file = folder.metrics
        _forget_unsaved(self._metrics_file, state)
        self._board = EventWriter(folder.tensorboard)
        self._board.purge_after(state.step)
        self._board.text("config", textwrap.indent(dump_yaml(settings), "    "), state.step)
        self._board.overlay("train and valid", {key: [f"train/{key}", f"valid/{key}"] for key in ("loss", "ter")})

    def write(self, split: str, values: Mapping[str, float], state: TrainState) -> None:
        self._board.scalars({f"{split}/{key}": value for key, value in values.items()}, state.step)
        numbers = {key: value if math.isfinite(value) else None for key, value in values.items()}
        append_json_line(self._metrics_file, {"split": split, "epoch": state.epoch, "step": state.step, **numbers})

    def show_validation(self, result: ValidationResult, state: TrainState) -> None:
        self.write("valid", result.values, state)
        if result.samples:
            rows = [[key, *map(" ".join, pair)] for key, pair in result.samples.items()]
            self._board.text("valid/samples", table(["utterance", "reference", "hypothesis"], rows), state.step)
        if result.example and self._picture.features.type != "waveform":
            from asrpipe.training.posterior_plot import draw_posteriors  # matplotlib is slow to import

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # units in a script that the font lacks
                png = draw_posteriors(result.example, *self._picture)
            self._board.image("valid/posteriors", png, state.step)

    def __exit__(self, *exception: object) -> None:
        self._board.__exit__()


def _forget_unsaved(path: Path, state: TrainState) -> None:
    """Drop the lines from after the checkpoint, which will be written again."""
    lines = path.read_text("utf-8").splitlines() if path.exists() else []
    kept = []
    for line in lines:
        with suppress(ValueError):  # a kill may have cut the last line short
            record = json.loads(line)
            is_saved = record["split"] == "train" or record["epoch"] <= state.epochs_done
            if record["step"] <= state.step and is_saved:
                kept.append(line)
    write_lines(path, kept)
