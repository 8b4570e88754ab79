import re
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from asrpipe.config.optimizer import OptimizerConfig, Share
from asrpipe.config.section import AbsolutePath, Name, NullRemoves, Section, Text

_TIME = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|min|h)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def seconds(time: str) -> float:
    match = _TIME.fullmatch(time)
    return float(match[1]) * _SECONDS[match[2]] if match else 0.0


def _steps_or_time(value: Any) -> int | str:
    if str(value).isdecimal() and int(value) > 0:
        return int(value)
    if seconds(str(value)) > 0:
        return str(value)
    raise ValueError(f"expected a number of steps, or a time such as 30s, 10m or 1h, but got {value!r}")


Interval = Annotated[int | str, PlainValidator(_steps_or_time)]


class SpecAugmentConfig(Section):
    freq_masks: NonNegativeInt = 2
    """Frequency masks per utterance."""
    freq_share: Share = 0.2
    """The widest frequency mask, as a share of the bins."""
    time_masks_per_second: Annotated[float, Field(ge=0, le=100)] = 1.0
    """Time masks per second of audio."""
    time_width: NonNegativeInt = 15
    """The widest time mask, in frames. No mask covers more than a fifth of its utterance."""


class CurriculumConfig(Section):
    start: PositiveInt
    """The first epoch leaves out utterances with more frames than this; or, with chunks, cuts them this long."""
    factor: Annotated[float, Field(ge=1)] = 2.0
    """What each epoch multiplies the limit by."""
    cap: PositiveInt | None = None
    """The limit grows no further than this."""


class MmiConfig(Section):
    epochs: PositiveInt = 2
    """How many of `train.epochs` it takes: the last ones."""
    acoustic_scale: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The weight of the scores against the bigram of the labels."""
    heads_weight: NonNegativeFloat = 0.2
    """The weight that the heads' own losses keep in those epochs."""


class TrainConfig(Section):
    epochs: PositiveInt = 30
    """Raise it to continue a run, on the stretched schedule."""
    batch_frames: PositiveInt = 6000
    """Padded input frames per update, over all processes and micro-batches together."""
    batching: Literal["utterances", "chunks", "frames"] = "utterances"
    """What a batch is made of. Chunks and single frames come with their context, and need frame-level heads."""
    chunk_frames: PositiveInt = 150
    """For `chunks`: their length, without the context. A curriculum takes its place."""
    context: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """For `chunks` and `frames`: the frames to the left and right. By default the encoder's own, up to 40."""
    buffer_frames: PositiveInt = 200_000
    """For `chunks` and `frames`: they are shuffled within this many frames, which is all that is held in memory."""
    micro_batches: PositiveInt = 1
    """Gradient accumulation: each process works through its share of an update in this many parts."""
    processes: PositiveInt = 1
    """Data-parallel processes to start on this machine, or on each of a cluster's nodes; one per GPU."""
    threads: PositiveInt | None = None
    """CPU threads per process. By default the resumed run's, or else the cores shared among the processes."""
    workers: NonNegativeInt | None = None
    """Processes that load batches. By default none on the CPU, and up to four beside an accelerator."""
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
    """Of the forward pass. `fp16` scales the loss. `auto` is `bf16` if the hardware has it, and else `fp32`."""
    optimizers: Annotated[dict[Name, OptimizerConfig], NullRemoves, Field(min_length=1)] = {"adamw": OptimizerConfig()}
    """Optimizers by name, each over its own parameters."""
    clip_norm: PositiveFloat | None = 5.0
    """The largest gradient norm."""
    max_skipped: PositiveInt = 25
    """Stop after this many updates in a row were skipped as non-finite."""
    max_dropped: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The share of utterances that may be left out, as too short or for words without a pronunciation."""
    spec_augment: SpecAugmentConfig | None = SpecAugmentConfig()
    """`null` turns it off."""
    mmi: MmiConfig | None = None
    """For a hybrid: end with sequence training."""
    curriculum: CurriculumConfig | None = None
    """Start with the short utterances."""
    best_metric: Text = "ter"
    """The validation metric that ranks epochs: `ter`, `wer`, `loss`, `accuracy`, or any other that is reported."""
    best_mode: Literal["auto", "min", "max"] = "auto"
    """Whether its lowest or its highest value is best. With `auto`, the metric itself says so."""
    patience: PositiveInt | None = None
    """Stop early after this many epochs without a better value."""
    average: PositiveInt = 1
    """`final.pt` holds the mean weights of this many best epochs."""
    keep: NonNegativeInt = 2
    """The latest epochs whose weights are kept, besides those that `average` needs."""
    init: AbsolutePath | None = None
    """A warm start: begin with every weight of this checkpoint, or of this experiment's final one, that fits."""
    overfit_small_batch: bool = False
    """A check of the model: train and validate on one small batch, without augmentation, 50 updates an epoch."""
    detect_anomaly: bool = False
    """Stop at the operation that makes a gradient NaN. Slow."""
    diagnose: bool = False
    """After each epoch, report time, host reads, compiles and fallbacks for each phase of the step. Slow."""
    error_rate: bool = False
    """Also report the token error rate on training batches. It is computed at log points."""
    log_every: Interval = "10s"
    """Steps, or a time."""
    checkpoint_every: Interval = "5m"
    """Steps, or a time. Checkpoints are also written after each epoch, and on SIGTERM or Ctrl-C."""

    @model_validator(mode="before")
    @classmethod
    def _without_retired_keys(cls, keys: Any) -> Any:
        """Stored configs list every key, even that of an option which was off, and is gone."""
        if isinstance(keys, dict) and keys.get("consistency") == 0:
            return {key: value for key, value in keys.items() if key != "consistency"}
        return keys


# These say how training runs or is watched, not what it computes, so they may change between runs.
OPERATIONAL_KEYS = frozenset(
    {"micro_batches", "processes", "threads", "workers", "max_skipped", "max_dropped", "keep"}
    | {"detect_anomaly", "diagnose", "error_rate", "log_every", "checkpoint_every"}
)


class ValidConfig(Section):
    mode: Literal["sync", "async"] = "sync"
    """`async` decodes and scores in worker processes while the forward passes go on. The numbers are the same."""
    workers: PositiveInt = 2
    """The processes of `async`."""
    decoder: Name | None = None
    """An entry of `decoders` that gives the validation `wer`, at the middle of its grid. For CTC, by default greedy."""
    samples: NonNegativeInt = 8
    """The hypotheses shown in TensorBoard. With 0, there is no spectrogram either."""
