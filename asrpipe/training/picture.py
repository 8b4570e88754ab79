"""A spectrogram with the network's posteriors under it."""

import io

import numpy as np
from matplotlib.figure import Figure

from asrpipe.config.features import AUDIO, FeaturesConfig
from asrpipe.lang.classes import Classes, FrameClasses
from asrpipe.lang.hmms import without_position
from asrpipe.lang.units import WORD_END
from asrpipe.training.validation import ExampleUtterance

MAX_SECONDS = 6  # beyond this the labels run into each other


def draw_posteriors(example: ExampleUtterance, classes: Classes, config: FeaturesConfig, subsampling: int) -> bytes:
    """As a PNG."""
    shift = config.frame_shift / 1000
    features = example.features[: int(MAX_SECONDS / shift), : example.features.shape[1] // config.input_dim(1)]
    posteriors = np.exp(example.log_probs[: -(-len(features) // subsampling)])
    symbols = classes.symbols
    if isinstance(classes, FrameClasses):
        symbols, posteriors = _by_phone(classes, posteriors)
    times = np.arange(len(posteriors)) * shift * subsampling
    figure = Figure(figsize=(10, 4.5), dpi=90)
    top, bottom = figure.subplots(
        2, sharex=True, gridspec_kw={"left": 0.07, "right": 0.98, "top": 0.92, "hspace": 0.08}
    )
    top.imshow(features.T, origin="lower", aspect="auto", extent=(0, len(features) * shift, 0, features.shape[1]))
    top.set_title(example.key, parse_math=False)
    top.set_ylabel("feature" if config.streams != [AUDIO] else "mel bin" if config.type == "fbank" else "cepstrum")
    bottom.plot(
        times, posteriors[:, 0], "--", color="silver", label="silence" if isinstance(classes, FrameClasses) else "blank"
    )
    bottom.plot(times, posteriors[:, 1:][:, posteriors[:, 1:].max(axis=0) > 0.02])
    best = posteriors.argmax(axis=1)
    for frame in np.flatnonzero((best > 0) & (np.diff(best, prepend=0) != 0)):
        symbol = symbols[best[frame]].replace(WORD_END, "|")
        bottom.text(times[frame], 1.04, symbol, ha="center", fontsize=8, parse_math=False)
    bottom.set(xlabel="seconds", ylabel="posterior", ylim=(0, 1.15))
    bottom.legend(loc="center right")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()


def _by_phone(classes: FrameClasses, posteriors: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Summed over the classes of each phone, with silence first."""
    hmms = classes.hmms
    phones = np.full(len(classes.symbols), hmms.silence)
    phones[classes.columns[1:]] = hmms.model.phones[1:]
    names = np.array([without_position(hmms.phones[phone]) for phone in phones.tolist()])
    symbols = list(dict.fromkeys([hmms.phones[hmms.silence], *names.tolist()]))
    return symbols, posteriors @ (names[:, None] == np.array(symbols))
