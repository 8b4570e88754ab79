"""All that a network's weights were trained against."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from asrpipe.config.experiment import Config
from asrpipe.lang.classes import Classes, aligned_classes
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.plugins.source import PluginCode


@dataclass(frozen=True)
class ModelCard:
    """The description of a network that every checkpoint holds beside the weights."""

    config: Config
    units: Units
    feature_stats: np.ndarray  # the training set's CMVN statistics, [2, dim + 1]
    hmms: Hmms | None = None  # with the tree, and the counts that give the priors
    code: PluginCode | None = None  # None in a checkpoint of version 1, which does not say

    @cached_property
    def classes(self) -> dict[str, Classes]:
        """What the output columns stand for, by kind of labels."""
        return {
            kind: aligned_classes(kind, self.hmms, self.config.align) if self.hmms and kind != "units" else self.units
            for kind in self.config.model.label_kinds
        }

    @property
    def main_classes(self) -> Classes:
        """The classes of the head that is decoded."""
        return self.classes[self.config.model.main_head.label_kind]

    @property
    def input_dim(self) -> int:
        """The width of the network's input, with deltas and splicing."""
        return self.config.features.input_dim(self.feature_stats.shape[1] - 1)

    def with_lexicon_of(self, units: Units) -> Self:
        """The card with a later lexicon over the same phones. Units of any other kind change nothing."""
        if units.kind != "phone" or list(units.symbols) != list(self.units.symbols):
            return self
        hmms = self.hmms
        if hmms and hmms.spelling.kind == "phone":
            hmms = replace(hmms, spelling=units)
        return replace(self, units=units, hmms=hmms)
