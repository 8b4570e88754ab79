"""The entries of `train.optimizers`, and their learning-rate schedules."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from asrpipe.config.section import OneOrMany, Section, Text

Share = Annotated[float, Field(ge=0, lt=1)]


class ScheduleConfig(Section):
    """A learning-rate schedule: a linear warm-up, followed by a decay."""

    type: Literal["cosine", "linear", "noam", "plateau", "constant"] = "cosine"
    """How the rate changes after the warm-up. `cosine` and `linear` decay over the run, `noam` falls with 1/√step,
    and `plateau` drops when validation stalls."""
    warmup: NonNegativeInt = 100
    """The number of updates over which the rate rises to `lr`."""
    delay: NonNegativeInt = 0
    """The number of updates before the warm-up, at a rate of 0. A new head can so settle on a pretrained encoder."""
    floor: Share = 0.0
    """The lowest rate after the warm-up, as a share of `lr`."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The factor by which `plateau` multiplies the rate at each drop."""
    patience: NonNegativeInt = 1
    """How many epochs without a better `train.best_metric` `plateau` lets pass without a drop."""


class OptimizerConfig(Section):
    """An entry of `train.optimizers`: one optimizer, the parameters that it updates, and its schedule."""

    type: Literal["adamw", "muon"] = "adamw"
    """Muon orthogonalises the updates of matrices, and is scaled so that it takes learning rates like AdamW's."""
    params: Annotated[list[Text], OneOrMany] = []
    """Patterns of parameter names, such as `heads.*`. Without any, Muon takes the encoder's matrices, and AdamW takes
    all that is left."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0.01
    """The strength of decoupled weight decay."""
    momentum: Share = 0.9
    """Muon's momentum, or AdamW's first beta."""
    beta2: Share = 0.98
    """AdamW's second beta."""
    eps: PositiveFloat = 1e-8
    """AdamW's epsilon."""
    schedule: ScheduleConfig = ScheduleConfig()
