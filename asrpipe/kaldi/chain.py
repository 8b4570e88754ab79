"""The scales and the frame rate of a Kaldi system, which differ for chain models."""

from pathlib import Path

from asrpipe.kaldi.datadir import DEFAULT_FRAME_SHIFT
from asrpipe.kaldi.tables import read_count
from asrpipe.kaldi.transition_model import TransitionModel
from asrpipe.progress import log

SUBSAMPLING_FILE = "frame_subsampling_factor"
USUAL_CHAIN_SUBSAMPLING = 3


def usual_acoustic_scale(model: TransitionModel | None) -> float:
    """Chain and CTC models are trained to give scores on the LM's scale."""
    return 0.1 if model and not model.is_chain else 1.0


def read_subsampling(folder: Path) -> int | None:
    """The feature frames for each frame of the model in this folder, if the folder says."""
    return read_count(folder / SUBSAMPLING_FILE)


def kaldi_frame_shift(model_file: Path | None, model: TransitionModel | None) -> float:
    """The seconds between two frames of the model's scores, if its features have the usual rate."""
    factor = read_subsampling(model_file.parent) if model_file else None
    if factor is None and model and model.is_chain:
        factor = USUAL_CHAIN_SUBSAMPLING
        log.warning("no %s lies beside %s, so it is taken to be %d", SUBSAMPLING_FILE, model_file, factor)
    return DEFAULT_FRAME_SHIFT * (factor or 1)
