"""A spectrogram with the network's posteriors under it."""

import io
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from asrpipe.config.features import AUDIO, FeaturesConfig
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import without_position
from asrpipe.lang.units import WORD_END
from asrpipe.training.validation import ExampleUtterance

MAX_SECONDS = 6  # beyond this the labels run into each other
MIN_PEAK_POSTERIOR = 0.02  # a class that never rises above this gets no curve


def draw_posteriors(example: ExampleUtterance, classes: Classes, config: FeaturesConfig, subsampling: int) -> bytes:
    """Return a PNG of the start of an utterance, with its features above and the network's posteriors below."""
    shift_seconds = config.frame_shift / 1000
    max_frames = int(MAX_SECONDS / shift_seconds)
    stored_dim = example.features.shape[1] // config.input_dim(1)  # without deltas and splicing
    features = example.features[:max_frames, :stored_dim]
    output_frames = math.ceil(len(features) / subsampling)
    posteriors = np.exp(example.log_probs[:output_frames])  # [output frames, classes]
    times = np.arange(len(posteriors)) * shift_seconds * subsampling

    figure = Figure(figsize=(10, 4.5), dpi=90)
    margins = {"left": 0.07, "right": 0.98, "top": 0.92, "hspace": 0.08}
    top, bottom = figure.subplots(2, sharex=True, gridspec_kw=margins)
    seconds = len(features) * shift_seconds
    top.imshow(features.T, origin="lower", aspect="auto", extent=(0, seconds, 0, features.shape[1]))
    top.set_title(example.key, parse_math=False)
    top.set_ylabel(_feature_axis_label(config))
    if isinstance(classes, FrameClasses):
        phones, phone_posteriors = _sum_by_phone(classes, posteriors)
        _plot_posteriors(bottom, times, phone_posteriors, phones, first_label="silence")
    else:
        _plot_posteriors(bottom, times, posteriors, classes.symbols, first_label="blank")

    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _feature_axis_label(config: FeaturesConfig) -> str:
    if config.streams != [AUDIO]:
        return "feature"
    return "mel bin" if config.type == "fbank" else "cepstrum"


def _plot_posteriors(
    axes: Axes, times: np.ndarray, posteriors: np.ndarray, symbols: Sequence[str], first_label: str
) -> None:
    """Plot `posteriors` [frames, symbols], and write each symbol where it becomes the likeliest.

    Column 0 is the blank or silence, which the legend calls `first_label`.
    """
    axes.plot(times, posteriors[:, 0], "--", color="silver", label=first_label)
    speech = posteriors[:, 1:]
    is_visible = speech.max(axis=0) > MIN_PEAK_POSTERIOR
    axes.plot(times, speech[:, is_visible])

    best = posteriors.argmax(axis=1)
    best_changes = np.diff(best, prepend=0) != 0
    for frame in np.flatnonzero((best > 0) & best_changes):
        symbol = symbols[best[frame]].replace(WORD_END, "|")
        axes.text(times[frame], 1.04, symbol, ha="center", fontsize=8, parse_math=False)
    axes.set(xlabel="seconds", ylabel="posterior", ylim=(0, 1.15))
    axes.legend(loc="center right")


def _sum_by_phone(classes: FrameClasses, posteriors: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the phones, with silence first, and their posteriors [frames, phones], summed over their classes."""
    hmms = classes.hmms
    phone_id_of_class = np.full(len(classes.symbols), hmms.silence)
    phone_id_of_class[classes.columns[1:]] = hmms.model.phones[1:]  # both are indexed by transition id, from 1
    phone_of_class = np.array([without_position(hmms.phones[phone_id]) for phone_id in phone_id_of_class.tolist()])
    silence = hmms.phones[hmms.silence]
    phones = list(dict.fromkeys([silence, *phone_of_class.tolist()]))
    membership = phone_of_class[:, None] == np.array(phones)  # [classes, phones]
    return phones, posteriors @ membership
