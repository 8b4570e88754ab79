"""Small summaries of stored features, which tell other audio from the same audio in another place."""

from pathlib import Path

import numpy as np

from asrpipe.config.features import FeaturesConfig
from asrpipe.features.store import FeatureStore, global_stats, stored_options

SAMPLED_UTTERANCES = 500
# Both are shares of a standard deviation. Rounding stays below them, and averages out over a whole set.
STATISTICS_TOLERANCE = 1e-5
SIGNATURE_TOLERANCE = 1e-3

Summary = list[list[float]]  # rows of measures; the second row holds standard deviations


def statistics_of(cmvn_stats: np.ndarray) -> Summary:
    """The mean and the standard deviation of each feature. Any changed utterance moves them a little."""
    mean, mean_square = cmvn_stats[:, :-1] / max(cmvn_stats[0, -1], 1)
    return [mean.tolist(), np.sqrt(np.maximum(mean_square - mean**2, 0)).tolist()]


def utterance_signatures(folder: Path) -> Summary:
    """The mean, the standard deviation and the mean step from frame to frame of some evenly spread utterances.

    Unlike the statistics, these also change if recordings swap their ids, or if a waveform is filtered.
    """
    options = FeaturesConfig(**stored_options(folder).model_dump(), cmvn="none")
    store = FeatureStore(folder, options, global_stats(folder))
    sample = np.unique(np.linspace(0, len(store.keys) - 1, SAMPLED_UTTERANCES).astype(int))
    signatures = np.zeros((3, len(sample)))
    for column, index in enumerate(sample):
        features = store.load(index).astype(np.float64)
        if len(features) > 1:
            signatures[:, column] = features.mean(), features.std(), np.abs(np.diff(features, axis=0)).mean()
    return signatures.round(5).tolist()


def agree(old: Summary, new: Summary, tolerance: float) -> bool:
    if np.shape(old) != np.shape(new):
        return False
    deviations = np.maximum(old[1], 1)
    return bool((np.abs(np.subtract(old, new)) <= tolerance * deviations).all())
