from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.experiment import Config

TRAINING_LOCK = ".training.lock"  # in exp_dir; a cluster's job may outlive the command that holds the other lock


@dataclass(frozen=True)
class TrainJob:
    """All that a rank needs to train."""

    config: Config
    lang: Path  # holds the units
    alignments: Path | None  # holds the HMMs
    labels: dict[str, Path]
    """By kind, the folder with the labels of both sets."""
    train_features: Path
    dev_features: Path
    train_text: Path
    dev_text: Path
    graphs: dict[str, Path | None]

    @property
    def dev_is_labelled(self) -> bool:
        return self.alignments is None or (self.alignments / "frames.dev").stat().st_size > 0

    @property
    def valid_decoder(self) -> str | None:
        """A dev set without alignments can be validated only by decoding."""
        with_graphs = (name for name, graph in self.graphs.items() if graph)
        return self.config.valid.decoder or (None if self.dev_is_labelled else next(with_graphs, None))
