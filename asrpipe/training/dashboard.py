"""Where the numbers go: the progress bar, log/metrics.jsonl and TensorBoard."""

import json
import math
import textwrap
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from asrpipe.board import Board
from asrpipe.config.yaml_text import dump_yaml
from asrpipe.files import write_lines
from asrpipe.markdown import table
from asrpipe.training.checkpoint import ModelCard
from asrpipe.training.state import TrainState
from asrpipe.training.validation import Validated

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
    parts = [form.format(values[key]) for key, form in _SHORT_FORMS.items() if key in values]
    parts = [part for part in parts if not ("accuracy" in values and part.startswith("ter"))]  # they say the same
    return ", ".join(parts + [f"{key} {values[key]:.0f}" for key in ("skipped", "oom") if values.get(key)])


class Silence:
    """The dashboard of every rank but the first."""

    def write(self, split: str, values: Mapping[str, float], state: TrainState) -> None:
        pass

    def show_validation(self, validated: Validated, state: TrainState) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class Dashboard(Silence):
    def __init__(self, card: ModelCard, subsampling: int, state: TrainState) -> None:
        self._card, self._subsampling = card, subsampling
        self._lines = card.config.exp_dir / "log/metrics.jsonl"
        _forget_unsaved(self._lines, state)
        self._board = Board(card.config.exp_dir / "tensorboard")
        self._board.forget_after(state.step)
        self._board.text("config", textwrap.indent(dump_yaml(card.config.as_dict()), "    "), state.step)
        self._board.overlay("train and valid", {key: [f"train/{key}", f"valid/{key}"] for key in ("loss", "ter")})

    def write(self, split: str, values: Mapping[str, float], state: TrainState) -> None:
        """`split` is train (a log interval), train_epoch or valid."""
        self._board.scalars({f"{split}/{key}": value for key, value in values.items()}, state.step)
        numbers = {key: value if math.isfinite(value) else None for key, value in values.items()}
        with open(self._lines, "a", encoding="utf-8") as file:
            file.write(json.dumps({"split": split, "epoch": state.epoch, "step": state.step, **numbers}) + "\n")

    def show_validation(self, validated: Validated, state: TrainState) -> None:
        self.write("valid", validated.values, state)
        if validated.samples:
            rows = [[key, *map(" ".join, pair)] for key, pair in validated.samples.items()]
            self._board.text("valid/samples", table(["utterance", "reference", "hypothesis"], rows), state.step)
        if validated.picture and self._card.config.features.type != "waveform":
            from asrpipe.training.picture import draw_posteriors  # matplotlib is slow to import

            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph .* missing")  # units in a script that the font lacks
                png = draw_posteriors(
                    validated.picture, self._card.main_classes, self._card.config.features, self._subsampling
                )
            self._board.image("valid/posteriors", png, state.step)

    def __exit__(self, *exception: object) -> None:
        self._board.__exit__()


def _forget_unsaved(path: Path, state: TrainState) -> None:
    """Lines from after the checkpoint will be written again. A kill may have cut the last one short."""
    kept = []
    for line in path.read_text("utf-8").splitlines() if path.exists() else []:
        with suppress(ValueError):
            record = json.loads(line)
            if record["step"] <= state.step and (record["split"] == "train" or record["epoch"] <= state.epochs_done):
                kept.append(line)
    write_lines(path, kept)
