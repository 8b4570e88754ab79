"""The checkpoints folder. Everything is written first, renamed next and pruned last, so a kill loses nothing."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from asrpipe.config.train import TrainConfig
from asrpipe.errors import InputError, some_of
from asrpipe.files import link_or_copy
from asrpipe.inference.checkpoint import (
    Checkpoint,
    DamagedCheckpoint,
    StateDict,
    make_checkpoint,
    read_checkpoint,
    write_checkpoint,
)
from asrpipe.layout import BEST_CHECKPOINT, FINAL_CHECKPOINT, LAST_CHECKPOINT, PREVIOUS_CHECKPOINT
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard
from asrpipe.training.ranking import EpochRanking
from asrpipe.training.state import TrainState


class CheckpointFolder:
    """The checkpoints of one run: the last two to resume from, those of recent and best epochs, and the final one."""

    def __init__(self, path: Path, card: ModelCard, config: TrainConfig) -> None:
        self.path = path
        self.card = card
        self.config = config
        self._last = path / LAST_CHECKPOINT
        self._previous = path / PREVIOUS_CHECKPOINT
        self._last_is_whole = True

    def newest(self) -> Checkpoint | None:
        """The latest whole checkpoint that training can go on from."""
        try:
            if self._last.exists():
                return read_checkpoint(self._last)
        except DamagedCheckpoint:
            self._last_is_whole = False
            if not self._previous.exists():
                raise InputError(f"{self._last} is damaged, and there is none before it. Use --force.") from None
        if not self._previous.exists():
            return None
        log.warning("%s is damaged or missing; going on from %s", self._last, self._previous.name)
        return read_checkpoint(self._previous)

    def save_last(self, model: nn.Module, state: TrainState, training: dict[str, Any]) -> None:
        """`training` is all else that a resume needs."""
        if self._last.exists() and self._last_is_whole:
            link_or_copy(self._last, self._previous)
        write_checkpoint(self._last, self._checkpoint(model.state_dict(), state) | {"training": training})
        self._last_is_whole = True

    def save_epoch(self, model: nn.Module, state: TrainState, ranking: EpochRanking) -> None:
        path = self._epoch_file(state.epochs_done)
        write_checkpoint(path, self._checkpoint(model.state_dict(), state))
        if ranking.best_epochs(state, 1) == [state.epochs_done]:
            link_or_copy(path, self.path / BEST_CHECKPOINT)

    def prune(self, state: TrainState, ranking: EpochRanking) -> None:
        """Delete the epochs that are neither among the latest nor needed for the final average."""
        needed = ranking.best_epochs(state, self.config.average)
        for epoch in range(1, state.epoch - self.config.keep):
            if epoch not in needed:
                self._epoch_file(epoch).unlink(missing_ok=True)

    def save_final(self, model: nn.Module, state: TrainState, ranking: EpochRanking) -> None:
        """Write the mean weights of the best epochs, or the model's own if none of those is left."""
        best = sorted(ranking.best_epochs(state, self.config.average))
        epochs = [epoch for epoch in best if _is_whole(self._epoch_file(epoch))]
        if lost := [str(epoch) for epoch in best if epoch not in epochs]:
            log.warning("the weights of epoch(s) %s are deleted or damaged", some_of(lost))
        if epochs:
            weights = _average([self._epoch_file(epoch) for epoch in epochs])
        else:
            weights = model.state_dict()
            epochs = [state.epochs_done]
        write_checkpoint(self.path / FINAL_CHECKPOINT, self._checkpoint(weights, state) | {"averaged_epochs": epochs})
        what = "mean weights of epochs" if len(epochs) > 1 else "weights of epoch"
        log.info("  %s has the %s %s", FINAL_CHECKPOINT, what, ", ".join(map(str, epochs)))

    def _checkpoint(self, weights: StateDict, state: TrainState) -> Checkpoint:
        return make_checkpoint(self.card, weights, state.step, state.epochs_done)

    def _epoch_file(self, epoch: int) -> Path:
        return self.path / f"epoch{epoch:03d}.pt"


def _is_whole(path: Path) -> bool:
    try:
        return path.exists() and bool(read_checkpoint(path))
    except DamagedCheckpoint:
        return False


def _average(paths: list[Path]) -> StateDict:
    """The mean of the files' weights, with one file in memory at a time. Integer buffers are the last file's."""
    sums: StateDict = {}
    for path in paths:
        weights = read_checkpoint(path)["model"]
        sums = {name: tensor.double() + sums.get(name, 0) for name, tensor in weights.items()}
    return {
        name: (sums[name] / len(paths)).to(tensor.dtype) if torch.is_floating_point(tensor) else tensor
        for name, tensor in weights.items()
    }
