"""The checkpoints folder. Everything is written first, renamed next and pruned last, so a kill loses nothing."""

from pathlib import Path

import torch
from torch import Tensor, nn

from asrpipe.config.train import TrainConfig
from asrpipe.errors import InputError, some_of
from asrpipe.files import link_or_copy
from asrpipe.progress import log
from asrpipe.training.checkpoint import Checkpoint, DamagedCheckpoint, ModelCard, read_checkpoint, write_checkpoint
from asrpipe.training.state import TrainState


class Checkpoints:
    def __init__(self, folder: Path, card: ModelCard, config: TrainConfig) -> None:
        self.folder, self.card, self.config = folder, card, config
        self.last, self.previous = folder / "last.pt", folder / "previous.pt"
        self._last_is_whole = True

    def newest(self) -> Checkpoint | None:
        """The latest whole checkpoint that training can go on from."""
        try:
            if self.last.exists():
                return read_checkpoint(self.last)
        except DamagedCheckpoint:
            self._last_is_whole = False
            if not self.previous.exists():
                raise InputError(f"{self.last} is damaged, and there is none before it. Use --force.") from None
        if not self.previous.exists():
            return None
        log.warning("%s is damaged or missing; going on from %s", self.last, self.previous.name)
        return read_checkpoint(self.previous)

    def save_last(self, checkpoint: Checkpoint) -> None:
        if self.last.exists() and self._last_is_whole:
            link_or_copy(self.last, self.previous)
        write_checkpoint(self.last, checkpoint)
        self._last_is_whole = True

    def save_epoch(self, model: nn.Module, state: TrainState) -> None:
        path = self._epoch_file(state.epochs_done)
        write_checkpoint(path, self.card.checkpoint(model.state_dict(), state.step, state.epochs_done))
        if self._best_epochs(state, 1) == [state.epochs_done]:
            link_or_copy(path, self.folder / "best.pt")

    def prune(self, state: TrainState) -> None:
        wanted = self._best_epochs(state, self.config.average)
        for epoch in range(1, state.epoch - self.config.keep):
            if epoch not in wanted:
                self._epoch_file(epoch).unlink(missing_ok=True)

    def save_final(self, model: nn.Module, state: TrainState) -> None:
        best = sorted(self._best_epochs(state, self.config.average))
        epochs = [epoch for epoch in best if _is_whole(self._epoch_file(epoch))]
        if epochs != best:
            log.warning(
                "the weights of epoch(s) %s are deleted or damaged", some_of([str(e) for e in best if e not in epochs])
            )
        weights = _average([self._epoch_file(epoch) for epoch in epochs]) if epochs else model.state_dict()
        epochs = epochs or [state.epochs_done]
        checkpoint = self.card.checkpoint(weights, state.step, state.epochs_done)
        write_checkpoint(self.folder / "final.pt", checkpoint | {"averaged_epochs": epochs})
        what = "mean weights of epochs" if len(epochs) > 1 else "weights of epoch"
        log.info("  final.pt has the %s %s", what, ", ".join(map(str, epochs)))

    def _best_epochs(self, state: TrainState, count: int) -> list[int]:
        """MMI gives up frames for words, so without a WER its epochs go by their order, and the others do not count."""
        with_mmi = list(filter(self.config.uses_mmi, range(state.epochs_done, 0, -1)))
        return with_mmi[:count] if with_mmi and self.config.best_metric != "wer" else state.best_epochs(count)

    def _epoch_file(self, epoch: int) -> Path:
        return self.folder / f"epoch{epoch:03d}.pt"


def _is_whole(path: Path) -> bool:
    try:
        return path.exists() and bool(read_checkpoint(path))
    except DamagedCheckpoint:
        return False


def _average(paths: list[Path]) -> dict[str, Tensor]:
    """One file in memory at a time. Integer buffers are the last file's."""
    sums: dict[str, Tensor] = {}
    for path in paths:
        weights = read_checkpoint(path)["model"]
        sums = {name: tensor.double() + sums.get(name, 0) for name, tensor in weights.items()}
    return {
        name: (sums[name] / len(paths)).to(tensor.dtype) if torch.is_floating_point(tensor) else tensor
        for name, tensor in weights.items()
    }
