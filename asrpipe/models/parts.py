"""From a config section to an encoder, a head or a loss: one of ours by name, or the user's by import path."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

from torch import nn

from asrpipe.config.heads import HeadConfig
from asrpipe.config.model import ModelConfig
from asrpipe.config.section import Section
from asrpipe.errors import InputError
from asrpipe.models.conformer import ConformerEncoder
from asrpipe.models.conv import ConvEncoder
from asrpipe.models.encoder import Encoder
from asrpipe.models.gated import GatedEncoder
from asrpipe.models.heads.base import Head, HeadSetup
from asrpipe.models.losses import CrossEntropy, CtcLoss, Loss
from asrpipe.models.pretrained import PretrainedEncoder
from asrpipe.models.recurrent import GruEncoder, LstmEncoder
from asrpipe.models.time_delay import MlpEncoder, TdnnEncoder
from asrpipe.models.whisper import WhisperEncoder
from asrpipe.plugins.loader import ClassLoader, check_options, construct

Part = TypeVar("Part", bound=nn.Module)

ENCODERS: dict[str, type[Encoder]] = {
    "conv": ConvEncoder,
    "mlp": MlpEncoder,
    "tdnn": TdnnEncoder,
    "lstm": LstmEncoder,
    "gru": GruEncoder,
    "gated": GatedEncoder,
    "conformer": ConformerEncoder,
    "pretrained": PretrainedEncoder,
    "whisper": WhisperEncoder,
}
LOSSES: dict[str, type[Loss]] = {"ctc": CtcLoss, "ce": CrossEntropy}


@dataclass(frozen=True)
class PartFactory:
    """Builds the parts of a model, importing the user's classes through `loader`."""

    loader: ClassLoader

    def check(self, config: ModelConfig) -> None:
        """Refuse a class that cannot be found, or a key that it does not take, without building anything."""
        self._find(config.encoder, Encoder, ENCODERS, "model.encoder")
        for name, head in config.heads.items():
            key = f"model.heads.{name}"
            check_options(self.loader.find(head.class_path, Head, key), head.options, key)
            self._find(head.loss, Loss, LOSSES, f"{key}.loss")

    def encoder(self, config: Section, input_dim: int) -> Encoder:
        found = self._find(config, Encoder, ENCODERS, "model.encoder")
        encoder = construct(found, [input_dim], _options(config), "model.encoder")
        if not hasattr(encoder, "output_dim"):
            raise InputError(f"model.encoder.type: {found.__name__} must set self.output_dim in its constructor.")
        return encoder

    def head(self, name: str, config: HeadConfig, encoder: Encoder, num_classes: int, label_subsampling: int) -> Head:
        key = f"model.heads.{name}"

        def make_loss() -> Loss:
            found = self._find(config.loss, Loss, LOSSES, f"{key}.loss")
            return construct(found, [], _options(config.loss), f"{key}.loss")

        setup = HeadSetup(name, config, encoder, num_classes, label_subsampling, make_loss)
        return construct(self.loader.find(config.class_path, Head, key), [setup], config.options, key)

    def _find(self, section: Section, base: type[Part], built_in: Mapping[str, type[Part]], key: str) -> type[Part]:
        name = section.model_dump()["type"]
        found = built_in.get(name) or self.loader.find(name, base, key)
        options = _options(section)
        if options and found.__init__ is nn.Module.__init__:  # whose signature takes any key, only to reject it
            raise InputError(f"unknown key '{key}.{min(options)}': {name} does not take it. It takes no keys.")
        check_options(found, options, key)
        return found


def _options(section: Section) -> dict[str, object]:
    return section.model_dump(exclude={"type"})
