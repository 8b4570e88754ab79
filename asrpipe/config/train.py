"""The `train` and `valid` sections."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from asrpipe.config.optimizer import OptimizerConfig, Share
from asrpipe.config.section import AbsolutePath, Name, NullRemoves, OneOrMany, Section, Text

_TIME = re.compile(r"(\d+(?:\.\d+)?) ?(s|m|min|h)")
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600}


def seconds(time: str) -> float:
    """Return the seconds in a time such as `90s`, `30m` or `12h`, or 0 if the text is not a time."""
    match = _TIME.fullmatch(time)
    if not match:
        return 0.0
    number, unit = match.groups()
    return float(number) * _SECONDS_PER_UNIT[unit]


def _steps_or_time(value: Any) -> int | str:
    if str(value).isdecimal() and int(value) > 0:
        return int(value)
    if seconds(str(value)) > 0:
        return str(value)
    raise ValueError(f"expected a number of steps, or a time such as 30s, 10m or 1h, but got {value!r}")


Probability = Annotated[float, Field(ge=0, le=1)]
Decibels = Annotated[float, Field(ge=-50, le=100)]
StepsOrTime = Annotated[int | str, PlainValidator(_steps_or_time)]


def _epochs(value: Any, validate: ValidatorFunctionWrapHandler) -> int | str:
    try:
        return validate(value)
    except ValidationError:  # it has one complaint for each of the two forms
        raise ValueError(f"expected a whole number greater than 0, or auto, but got {value!r}") from None


class SpecAugmentConfig(Section):
    """The `train.spec_augment` section: the masks that SpecAugment puts on the training features."""

    freq_masks: NonNegativeInt = 2
    """The number of frequency masks per utterance."""
    freq_share: Share = 0.2
    """The widest frequency mask, as a share of the bins."""
    time_masks_per_second: Annotated[float, Field(ge=0, le=100)] = 1.0
    """The number of time masks per second of audio."""
    time_width: NonNegativeInt = 15
    """The widest time mask, in frames. No mask covers more than a fifth of its utterance."""


class AugmentConfig(Section):
    """The `train.augment` section: rooms, noise, telephones and levels. Each is drawn by itself, in each epoch."""

    room: Probability = 0.3
    """The share of the utterances that get reverberation."""
    room_dirs: Annotated[list[AbsolutePath], OneOrMany] = []
    """Folders of recorded impulse responses. Without them, rooms are simulated."""
    noise: Probability = 0.35
    """The share of the utterances that get noise. A quarter of it is babble from the training set."""
    noise_dirs: Annotated[list[AbsolutePath], OneOrMany] = []
    """Folders of recorded noise, of any rate and length. Without them, noise is generated."""
    snr: tuple[Decibels, Decibels] = (0.0, 25.0)
    """The range of the signal-to-noise ratio, in decibels after pre-emphasis."""
    telephone: Probability = 0.15
    """The share of the utterances that get a telephone's bandwidth."""
    level: Probability = 0.1
    """The share of the utterances that get a gain between -20 and 10 dB."""

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.snr[0] > self.snr[1]:
            raise ValueError("snr is a range. Put its lower end first")
        return self


class DistortConfig(Section):
    """The `train.distort` section: random changes that imitate other voices and recordings, on fbank features."""

    tempo: Annotated[float, Field(ge=0, le=1)] = 0.25
    """How far the speaking rate varies within an utterance, as a logarithm. With frame-level labels it does not."""
    warp: Annotated[float, Field(ge=0, le=0.5)] = 0.06
    """How far the formants move, as a share of the bins."""
    noise: Annotated[float, Field(ge=0, le=1)] = 0.7
    """The share of the utterances that get a floor of noise."""
    equalise: Annotated[float, Field(ge=0, le=10)] = 0.75
    """The standard deviation of the changes to the log energy of each band, and of all bands together."""


class CurriculumConfig(Section):
    """The `train.curriculum` section: a limit on the length of utterances, which grows with each epoch."""

    start: PositiveInt
    """The length limit of the first epoch, in frames. Longer utterances are left out. With `chunks`, this is the length
    of a chunk."""
    factor: Annotated[float, Field(ge=1)] = 2.0
    """The factor by which the limit grows with each epoch."""
    cap: PositiveInt | None = None
    """The limit grows no further than this."""


class MmiConfig(Section):
    """The `train.mmi` section: the last epochs of a hybrid, which are trained with lattice-free MMI."""

    epochs: PositiveInt = 2
    """How many of `train.epochs` are trained with MMI. They are the last ones."""
    acoustic_scale: Annotated[float, Field(gt=0, le=1)] = 0.2
    """The weight of the acoustic scores against the bigram model of the labels. `align.subsampling` multiplies it."""
    heads_weight: NonNegativeFloat = 0.2
    """The weight that the heads' own losses keep during the MMI epochs."""
    native: bool = False
    """Loop over the frames in PyTorch's own operations, which is slower than our kernels. XLA always does."""


class TrainConfig(Section):
    """The `train` section: batching, optimization, checkpoints and logging."""

    epochs: Annotated[PositiveInt | Literal["auto"], WrapValidator(_epochs)] = 30
    """The number of epochs, or `auto` to scale it to the amount of audio. Raise it to continue a run, and the
    learning-rate schedule is stretched to match."""
    batch_frames: PositiveInt = 6000
    """The number of padded input frames per update, over all processes and micro-batches together."""
    batching: Literal["utterances", "chunks", "frames"] = "utterances"
    """What a batch is made of. Chunks and single frames come with their context, and need frame-level heads."""
    chunk_frames: PositiveInt = 150
    """The length of a chunk in frames, without its context. A curriculum overrides it."""
    context: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The frames of context to the left and right, for `chunks` and `frames`. The default is the encoder's own context,
    up to 40."""
    buffer_frames: PositiveInt = 200_000
    """The size in frames of the buffer in which `chunks` and `frames` are shuffled. No more is held in memory."""
    micro_batches: PositiveInt = 1
    """The number of parts in which each process works through its share of an update, accumulating gradients."""
    processes: PositiveInt = 1
    """The number of data-parallel processes to start on this machine, or on each node of a cluster. Use one per GPU."""
    threads: PositiveInt | None = None
    """The number of CPU threads per process. By default, a resumed run keeps its number, and a new run shares the cores
    among the processes."""
    workers: NonNegativeInt | None = None
    """The number of processes that load batches. The default is none on the CPU, and up to four with an accelerator."""
    precision: Literal["fp32", "bf16", "fp16", "auto"] = "fp32"
    """The precision of the forward pass. `fp16` scales the loss. `auto` is `bf16` if the hardware has it, and `fp32`
    otherwise."""
    optimizers: Annotated[dict[Name, OptimizerConfig], NullRemoves, Field(min_length=1)] = {"adamw": OptimizerConfig()}
    """The optimizers, by name. Each updates its own parameters."""
    clip_norm: PositiveFloat | None = 5.0
    """Gradients are scaled down so that their norm is at most this."""
    max_skipped: PositiveInt = 25
    """Stop after this many updates in a row were skipped as non-finite."""
    max_dropped: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The largest share of utterances that may be left out, because they are too short or have a word without a
    pronunciation."""
    spec_augment: SpecAugmentConfig | None = SpecAugmentConfig()
    """The masking of the training features by SpecAugment. `null` turns it off."""
    augment: AugmentConfig | None = None
    """Train on speech in rooms, in noise and on the telephone too. `{}` turns it on. It needs log fbank features."""
    distort: DistortConfig | None = None
    """Also distort the training features, which helps with few speakers. `{}` turns it on."""
    consistency: NonNegativeFloat = 0.0
    """Above 0, each utterance is augmented twice, and the divergence between its two outputs joins the loss with this
    weight. An update then takes twice the time and memory."""
    mmi: MmiConfig | None = None
    """End the training of a hybrid with epochs of sequence training."""
    curriculum: CurriculumConfig | None = None
    """Start training with the short utterances."""
    best_metric: Text = "ter"
    """The validation metric that ranks epochs: `ter`, `wer`, `loss`, `accuracy`, or any other that is reported."""
    best_mode: Literal["auto", "min", "max"] = "auto"
    """Whether the lowest or the highest value of `best_metric` is best. With `auto`, the metric itself decides."""
    patience: PositiveInt | None = None
    """Stop early after this many epochs without a better `best_metric`."""
    average: PositiveInt = 1
    """`final.pt` holds the mean weights of this many best epochs."""
    keep: NonNegativeInt = 2
    """The number of latest epochs whose weights are kept, besides those that `average` needs."""
    init: AbsolutePath | None = None
    """A checkpoint for a warm start, or an experiment whose final checkpoint is used. Every weight that fits is
    copied."""
    overfit_small_batch: bool = False
    """Check the model by training and validating on one small batch, without augmentation, for 50 updates an epoch."""
    detect_anomaly: bool = False
    """Stop at the operation that makes a gradient NaN. This slows training."""
    diagnose: bool = False
    """After each epoch, report time, host reads, compiles and fallbacks for each phase of the step. This slows
    training."""
    error_rate: bool = False
    """Also report the token error rate on training batches. It is computed at log points."""
    log_every: StepsOrTime = "10s"
    """The interval between log points, as a number of steps or as a time."""
    checkpoint_every: StepsOrTime = "5m"
    """The interval between checkpoints, as a number of steps or as a time. Checkpoints are also written after each
    epoch, and on SIGTERM or Ctrl-C."""

    @model_validator(mode="after")
    def _consistency_needs_utterances(self) -> Self:
        if self.consistency and (self.mmi or self.batching != "utterances"):
            raise ValueError("consistency needs batches of utterances, and no MMI. Set train.consistency=0")
        return self

    @property
    def num_epochs(self) -> int:
        """The value of `epochs` in a training job, for which `auto` has been resolved."""
        assert self.epochs != "auto"
        return self.epochs


# These say how training runs or is watched, not what it computes, so they may change between runs.
OPERATIONAL_KEYS = frozenset(
    {"micro_batches", "processes", "threads", "workers", "max_skipped", "max_dropped", "keep"}
    | {"detect_anomaly", "diagnose", "error_rate", "log_every", "checkpoint_every"}
)


class ValidConfig(Section):
    """The `valid` section: how the dev set is decoded and scored after each epoch."""

    mode: Literal["sync", "async"] = "sync"
    """`async` decodes and scores in worker processes while the forward passes go on. The numbers are the same."""
    workers: PositiveInt = 2
    """The number of worker processes in `async` mode."""
    decoder: Name | None = None
    """The entry of `decoders` that gives the validation `wer`, at the middle of its grid. For CTC, the default is
    greedy decoding."""
    samples: NonNegativeInt = 8
    """The number of hypotheses shown in TensorBoard. With 0, the spectrogram is left out too."""
