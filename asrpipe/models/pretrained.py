"""Encoders of the wav2vec 2.0 family, from Hugging Face's transformers. No code of a model's own is ever run."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.errors import InputError, some_of
from asrpipe.lang.units import BLANK, WORD_END
from asrpipe.models.batch import frame_mask
from asrpipe.models.encoder import Encoder, Lengths
from asrpipe.progress import log

FAMILY = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
BLUEPRINT = "encoder.blueprint"  # in the state dict, so that a checkpoint is rebuilt without the hub


@contextmanager
def _transformers(name: str) -> Iterator[Any]:
    if not find_spec("transformers"):
        raise InputError("a pretrained model needs transformers. In asrpipe's checkout, run: pip install '.[hf]'")
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the published head as unused
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"the pretrained model {name} cannot be loaded: {reason} Give a hub name or a folder."
        ) from None


def _describe(library: Any, name: str) -> dict[str, Any]:
    config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in FAMILY or getattr(config, "add_adapter", False):
        raise ValueError(f"it is a {config.model_type} model, and only plain {', '.join(FAMILY)} will do.")
    extractor = library.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    return {"config": config.to_dict(), "normalise": extractor.do_normalize}


def _published_body(library: Any, name: str, config: Any) -> Any:
    body, report = library.AutoModel.from_pretrained(
        name, config=config, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        log.warning("%s lacks some weights, which start at random: %s", name, some_of(missing))
    return body.float()


def stored_blueprint(weights: Mapping[str, Tensor]) -> str:
    return weights[BLUEPRINT].numpy().tobytes().decode()


def published_head(name: str) -> dict[str, tuple[Tensor, Tensor]]:
    """If the model has a CTC layer: by our name for each symbol, its weights and bias. The blank and space lead."""
    with _transformers(name) as library:
        if not any(kind.endswith("ForCTC") for kind in _describe(library, name)["config"].get("architectures") or ()):
            return {}
        layer = library.AutoModelForCTC.from_pretrained(name, trust_remote_code=False).lm_head.requires_grad_(False)
        tokenizer = library.Wav2Vec2CTCTokenizer.from_pretrained(name)
    ours = {tokenizer.pad_token: BLANK, tokenizer.word_delimiter_token: WORD_END}
    tokens = tokenizer.convert_ids_to_tokens(range(layer.out_features))
    rows = {
        ours.get(token, token): row
        for token, row in zip(tokens, zip(layer.weight, layer.bias, strict=True), strict=True)
    }
    return {symbol: rows[symbol] for symbol in (BLANK, WORD_END, *rows) if symbol in rows}


class PretrainedEncoder(Encoder):
    """Its input is the waveform, [rows, samples, 1]."""

    def __init__(self, input_dim: int, pretrained: str, freeze: int, dropout: float, blueprint: str | None) -> None:
        super().__init__()
        # The library's masks and dropped layers draw on a generator that a resume could not restore.
        settings = {"apply_spec_augment": False, "mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
        settings |= dict.fromkeys(
            ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout"), dropout
        )
        with _transformers(pretrained) as library:
            about = json.loads(blueprint) if blueprint else _describe(library, pretrained)
            config = library.AutoConfig.for_model(**about["config"] | settings)
            if config.model_type not in FAMILY:
                raise ValueError(f"it is a {config.model_type} model.")
            if blueprint:
                self.body = library.AutoModel.from_config(config, trust_remote_code=False).float()
            else:
                self.body = _published_body(library, pretrained, config)
        self.register_buffer(
            "blueprint", torch.tensor(list((blueprint or json.dumps(about)).encode()), dtype=torch.uint8)
        )
        self.output_dim, self.subsampling = config.hidden_size, config.inputs_to_logits_ratio
        self._normalise, self._convolutions = (
            about["normalise"],
            list(zip(config.conv_kernel, config.conv_stride, strict=True)),
        )
        first = self.body.feature_extractor.conv_layers[0]
        if isinstance(first.layer_norm, nn.GroupNorm):
            first.layer_norm = _NormOverTime(first.layer_norm)
        self._freeze(freeze)

    def _freeze(self, count: int) -> None:
        layers = self.body.encoder.layers
        if count > len(layers):
            raise InputError(f"model.encoder.freeze: this model has only {len(layers)} layers. Freeze fewer.")
        self.body.feature_extractor._freeze_parameters()
        if count:
            self.body.requires_grad_(False)
            layers[count:].requires_grad_(True)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        for kernel, stride in self._convolutions:
            lengths = (lengths - kernel) // stride + 1
        return lengths * (lengths > 0)

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        shortest = 2 * self.subsampling  # which gives a frame, so that an empty row attends to something
        samples = F.pad(features[:, :, 0] / 32768, (0, max(0, shortest - features.shape[1])))
        lengths = torch.where(self.output_lengths(lengths) > 0, lengths, shortest)
        mask = frame_mask(lengths, samples.shape[1])
        if self._normalise:
            samples = _standardised(samples[:, None], lengths, 1e-7)[:, 0] * mask
        if isinstance(norm := self.body.feature_extractor.conv_layers[0].layer_norm, _NormOverTime):
            kernel, stride = self._convolutions[0]
            norm.lengths = (lengths - kernel) // stride + 1
        return self.body(samples, attention_mask=mask.long()).last_hidden_state


class _NormOverTime(nn.Module):
    """The base models' first normalisation, but over each row's own frames: as published, padding changes the words."""

    lengths: Tensor

    def __init__(self, published: nn.GroupNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = published.weight, published.bias, published.eps

    def forward(self, hidden: Tensor) -> Tensor:
        return torch.addcmul(self.bias[:, None], _standardised(hidden, self.lengths, self.eps), self.weight[:, None])


def _standardised(values: Tensor, lengths: Tensor, eps: float) -> Tensor:
    """[rows, channels, time]."""
    shares = (frame_mask(lengths, values.shape[2]) / lengths[:, None])[:, :, None]
    with torch.autocast(values.device.type, enabled=False):
        centred = values.float() - values.float() @ shares
        return centred * (centred.square() @ shares + eps).rsqrt()
