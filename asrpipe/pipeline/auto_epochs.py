"""How long to train, for `train.epochs=auto`."""

from pathlib import Path

from asrpipe.features.store import stored_seconds

EPOCHS_FOR_ONE_HOUR = 70
MIN_EPOCHS = 10
MAX_EPOCHS = 100
SHARE_FOR_PRETRAINED = 0.25  # such an encoder has most of its learning behind it


def epochs_for(train_features: Path, is_pretrained: bool) -> int:
    """Four times the audio gets half the epochs, and so twice the updates. Speed-perturbed copies count as audio."""
    _, seconds = stored_seconds(train_features)
    hours = max(seconds.sum(), 1) / 3600
    epochs = min(max(EPOCHS_FOR_ONE_HOUR / hours**0.5, MIN_EPOCHS), MAX_EPOCHS)
    return round(SHARE_FOR_PRETRAINED * epochs if is_pretrained else epochs)
