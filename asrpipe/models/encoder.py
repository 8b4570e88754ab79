from abc import ABC, abstractmethod
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

Lengths = TypeVar("Lengths", Tensor, np.ndarray)


class Encoder(nn.Module, ABC):
    """Built as `cls(input_dim, **keys of model.encoder)`. The constructor must set `output_dim`."""

    output_dim: int
    subsampling: int = 1

    @abstractmethod
    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        """[rows, frames, input_dim] to [rows, output frames, output_dim]. Padding must not reach a real frame."""

    def output_lengths(self, lengths: Lengths) -> Lengths:
        return (lengths + (self.subsampling - 1)) // self.subsampling
