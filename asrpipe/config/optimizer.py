from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

from asrpipe.config.section import OneOrMany, Section, Text

Share = Annotated[float, Field(ge=0, lt=1)]


class ScheduleConfig(Section):
    type: Literal["cosine", "linear", "noam", "plateau", "constant"] = "cosine"
    """After the warm-up: decay over the run, fall with 1/√step, drop when validation stalls, or stay."""
    warmup: NonNegativeInt = 100
    """The updates over which the rate rises to `lr`."""
    floor: Share = 0.0
    """The lowest rate after the warm-up, as a share of `lr`."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """For `plateau`: what a drop multiplies the rate by."""
    patience: NonNegativeInt = 1
    """For `plateau`: the epochs without a better `train.best_metric` that pass without a drop."""


class OptimizerConfig(Section):
    type: Literal["adamw", "muon"] = "adamw"
    """Muon orthogonalises the updates of matrices, and is scaled so that it takes learning rates like AdamW's."""
    params: Annotated[list[Text], OneOrMany] = []
    """Patterns such as `heads.*`. Without any, Muon takes the encoder's matrices and AdamW all that is left."""
    lr: PositiveFloat = 1e-3
    """The peak learning rate."""
    weight_decay: NonNegativeFloat = 0.01
    """Decoupled weight decay."""
    momentum: Share = 0.9
    """Muon's momentum, or AdamW's first beta."""
    beta2: Share = 0.98
    """AdamW's second beta."""
    eps: PositiveFloat = 1e-8
    """AdamW's epsilon."""
    schedule: ScheduleConfig = ScheduleConfig()
