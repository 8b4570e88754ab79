from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.experiment import Config


@dataclass(frozen=True)
class TrainJob:
    """All that a rank needs to train."""

    config: Config
    lang: Path  # holds the units, and the labels of both sets
    train_features: Path
    dev_features: Path
    train_text: Path
    dev_text: Path
    valid_graph: Path | None
