"""A spectrogram with the network's posteriors under it."""

import io

import numpy as np
from matplotlib.figure import Figure

from asrpipe.config.features import FeaturesConfig
from asrpipe.lang.units import WORD_END, Units
from asrpipe.training.validation import Picture

MAX_SECONDS = 6  # beyond this the labels run into each other


def draw_posteriors(picture: Picture, units: Units, config: FeaturesConfig, subsampling: int) -> bytes:
    """As a PNG."""
    shift = config.frame_shift / 1000
    features = picture.features[: int(MAX_SECONDS / shift), : config.dim]
    posteriors = np.exp(picture.log_probs[: -(-len(features) // subsampling)])
    times = np.arange(len(posteriors)) * shift * subsampling
    figure = Figure(figsize=(10, 4.5), dpi=90)
    top, bottom = figure.subplots(
        2, sharex=True, gridspec_kw={"left": 0.07, "right": 0.98, "top": 0.92, "hspace": 0.08}
    )
    top.imshow(features.T, origin="lower", aspect="auto", extent=(0, len(features) * shift, 0, config.dim))
    top.set_title(picture.key, parse_math=False)
    top.set_ylabel("mel bin" if config.type == "fbank" else "cepstrum")
    bottom.plot(times, posteriors[:, 0], "--", color="silver", label="blank")
    bottom.plot(times, posteriors[:, 1:][:, posteriors[:, 1:].max(axis=0) > 0.02])
    best = posteriors.argmax(axis=1)
    for frame in np.flatnonzero((best > 0) & (np.diff(best, prepend=0) != 0)):
        symbol = units.symbols[best[frame]].replace(WORD_END, "|")
        bottom.text(times[frame], 1.04, symbol, ha="center", fontsize=8, parse_math=False)
    bottom.set(xlabel="seconds", ylabel="posterior", ylim=(0, 1.15))
    bottom.legend(loc="center right")
    png = io.BytesIO()
    figure.savefig(png, format="png")
    return png.getvalue()
