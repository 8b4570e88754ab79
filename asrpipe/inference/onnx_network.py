"""A torch network as an ONNX file, and the check that the two agree."""

import logging
import shutil
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from asrpipe.data.batching import HostBatch
from asrpipe.decoding.search_weights import log_softmax, save_search_weights
from asrpipe.errors import InputError, short_reason
from asrpipe.inference.torch_scorer import TorchScorer
from asrpipe.models.batch import ModelBatch
from asrpipe.models.model import Model
from asrpipe.recognition.onnx_runtime import import_onnxruntime
from asrpipe.recognition.onnx_scorer import INPUTS, OUTPUTS, OnnxScorer, output_names
from asrpipe.recognition.scorer import NetworkShape
from asrpipe.recognition.system import TrainedSystem

OPSET = 17
TRACED_LENGTH = 120  # in frames of 10 ms
CHECKED_LENGTHS = (4, 37, 98, 303, 700)  # with each remainder of the usual strides
TOLERANCE = 1e-3  # of a frame's posteriors: the probability that lies on other classes
INT8_TOLERANCE = 0.15  # of the same, as a mean over frames
_WAVEFORM_SCALE = 3000


class _ExportedNetwork(nn.Module):
    """The part of a model that is exported: from features to the scores of some heads, the main one first."""

    def __init__(self, model: Model, heads: list[str]) -> None:
        super().__init__()
        self.model = model
        self._heads = heads

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        logits = self.model(ModelBatch(features, lengths, labels={}))
        main_scores, *other_scores = (self.model.named_heads[head].search_scores(logits[head]) for head in self._heads)
        return main_scores, self.model.main_head.output_lengths(lengths), *other_scores


def write_network(
    system: TrainedSystem, searched_head: str, path: Path, int8: bool, metadata: dict[str, str]
) -> NetworkShape:
    """Write the system's network, and refuse the result unless it gives the system's own scores."""
    scorer = system.scorer
    shape = scorer.shape._replace(heads=list(dict.fromkeys([scorer.shape.heads[0], searched_head])))
    for head in shape.heads[1:]:
        save_search_weights(path.parent, head, scorer.search_weights(head))
    if isinstance(scorer, OnnxScorer):
        shutil.copyfile(scorer.path, path)
    else:
        assert isinstance(scorer, TorchScorer)
        _trace(system, scorer.model, shape, path)
    _add_description(path, len(system.card.main_classes.symbols), metadata)
    if (worst := _differences(system, OnnxScorer(path, shape)).max()) > TOLERANCE:
        raise _cannot_export(system, f"the exported network's posteriors differ by up to {worst:.2g}")
    if int8:
        _quantise(path)
        if (mean := _differences(system, OnnxScorer(path, shape)).mean()) > INT8_TOLERANCE:
            raise InputError(f"in int8, the posteriors of {system.name} differ by {mean:.2g}. Leave out --int8.")
    return shape


def _trace(system: TrainedSystem, model: Model, shape: NetworkShape, path: Path) -> None:
    if sum(weights.nbytes for weights in model.state_dict().values()) > onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError(f"the network of {system.name} has over 2 GB, which is the limit of an ONNX file.")
    batch = _random_input(system, TRACED_LENGTH)
    rows = {0: "rows"}
    outputs = output_names(shape)
    axes = dict.fromkeys(outputs, rows | {1: "output_frames"})
    axes |= {INPUTS[0]: rows | {1: "frames"}, INPUTS[1]: rows, OUTPUTS[1]: rows}
    try:
        with warnings.catch_warnings(action="ignore"):  # it warns of all that it might get wrong; the check will tell
            torch.onnx.export(
                _ExportedNetwork(model, shape.heads).eval(),
                (torch.from_numpy(batch.features), torch.from_numpy(batch.lengths)),
                path,
                input_names=list(INPUTS),
                output_names=outputs,
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,  # the other exporter takes many times as long, and fixes the length of an LSTM's input
            )
    except (RuntimeError, TypeError, ValueError) as error:
        raise _cannot_export(system, error) from None


def _add_description(path: Path, num_classes: int, metadata: dict[str, str]) -> None:
    """Other runtimes read the number of classes from the output's shape, which tracing may have left open."""
    network = onnx.load(path)
    network.graph.output[0].type.tensor_type.shape.dim[2].dim_value = num_classes
    onnx.helper.set_model_props(network, metadata)
    onnx.save(network, path)


def _quantise(path: Path) -> None:
    """Convolutions keep their floats, since ONNX Runtime's int8 ones are slower."""
    import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    logging.disable(logging.WARNING)  # it gives its advice to the root logger
    try:
        # With the reduced range, the sums cannot overflow on processors without VNNI.
        quantize_dynamic(onnx.load(path), path, ["MatMul", "LSTM"], per_channel=True, reduce_range=True)
    finally:
        logging.disable(logging.NOTSET)


def _differences(system: TrainedSystem, exported: OnnxScorer) -> np.ndarray:
    """For each frame of some random input, the probability that the two networks put on different classes.

    It is the most of any head. A joint head's states count as if they were logits.
    """
    batches = [_random_input(system, frames) for frames in CHECKED_LENGTHS]
    expected = [by_head for _, by_head in system.scorer.log_posteriors(batches)]
    try:
        found = [by_head for _, by_head in exported.log_posteriors(batches)]
    except Exception as error:  # ONNX Runtime's exceptions have no common base
        raise _cannot_export(system, error) from None
    differences = []
    for head in exported.shape.heads:
        ours, theirs = ([by_head[head] for by_head in outputs] for outputs in (expected, found))
        if [scores.shape for scores in theirs] != [scores.shape for scores in ours]:
            raise _cannot_export(system, "the exported network gives other numbers of frames")
        difference = np.exp(log_softmax(np.concatenate(theirs))) - np.exp(log_softmax(np.concatenate(ours)))
        differences.append(np.nan_to_num(np.abs(difference).sum(axis=1) / 2, nan=1.0))
    return np.max(differences, axis=0)


def _random_input(system: TrainedSystem, frames: int) -> HostBatch:
    options = system.config.features
    length = frames * options.rows_per_frame
    features = np.random.default_rng(frames).standard_normal((1, length, system.card.input_dim), np.float32)
    if options.type == "waveform":
        features *= _WAVEFORM_SCALE
    return HostBatch(features, np.array([length], np.int64), labels={}, utterances=np.zeros(1, int))


def _cannot_export(system: TrainedSystem, reason: object) -> InputError:
    summary = short_reason(reason).rstrip(".")
    return InputError(
        f"the network of {system.name} cannot be exported: {summary}. It may use only operations that ONNX has, and "
        "must not branch or loop in Python on its input's values or length."
    )
