"""Encoders of the wav2vec 2.0 family, from Hugging Face's transformers. No code of a model's own is ever run."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrpipe.errors import InputError, some_of
from asrpipe.lang.units import BLANK, WORD_END
from asrpipe.models.batch import frame_mask
from asrpipe.models.encoder import Encoder, Lengths
from asrpipe.progress import log

MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")
# A model's blueprint is its architecture as JSON. It is kept in the state dict, so a checkpoint loads without the hub.
BLUEPRINT_KEY = "encoder.blueprint"

# The library's masks and dropped layers draw on a generator that a resume could not restore.
_NO_RANDOM_MASKING = {"apply_spec_augment": False, "mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
_DROPOUT_KEYS = ("hidden_dropout", "attention_dropout", "activation_dropout", "feat_proj_dropout")
INT16_FULL_SCALE = 32768
_WAVEFORM_NORM_EPS = 1e-7  # as in the library's feature extractor
_MAX_REASON_CHARACTERS = 300

# The library hands its layers only their values, so the encoder leaves each row's lengths here, for its own thread.
_present_pass = threading.local()


@contextmanager
def using_transformers(name: str) -> Iterator[Any]:
    """Yield the transformers library, and turn its failures to load the model `name` into an InputError."""
    if not find_spec("transformers"):
        raise InputError("a pretrained model needs transformers. In asrpipe's checkout, run: pip install '.[hf]'")
    import transformers

    transformers.logging.set_verbosity_error()  # it would list the published head as unused
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except InputError:
        raise
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())[:_MAX_REASON_CHARACTERS]
        raise InputError(
            f"the pretrained model {name} cannot be loaded: {reason} Give a hub name or a folder."
        ) from None


def _published_blueprint(library: Any, name: str) -> dict[str, Any]:
    """Return a published model's config, and whether it expects a normalised waveform."""
    config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in MODEL_TYPES or getattr(config, "add_adapter", False):
        raise ValueError(f"it is a {config.model_type} model, and only plain {', '.join(MODEL_TYPES)} will do.")
    extractor = library.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    return {"config": config.to_dict(), "normalise": extractor.do_normalize}


def _published_body(library: Any, name: str, config: Any, language: str | None) -> Any:
    """Return the published model with its weights, but without any head."""
    if language:
        return _published_ctc_model(library, name, language, config=config).base_model.float()
    body, loading_info = library.AutoModel.from_pretrained(
        name, config=config, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(loading_info["missing_keys"]):
        log.warning("%s lacks some weights, which start at random: %s", name, some_of(missing))
    return body.float()


def _published_ctc_model(library: Any, name: str, language: str | None, **options: Any) -> Any:
    """A multilingual model such as MMS has adapters and an output layer for each language."""
    model = library.AutoModelForCTC.from_pretrained(name, trust_remote_code=False, **options)
    if language:
        if getattr(model.config, "adapter_attn_dim", None) is None:
            raise InputError(f"{name} has no adapters for languages. Leave out the language '{language}'.")
        model.load_adapter(language, use_safetensors=True)
    return model


def published_symbols(name: str, language: str | None) -> list[str]:
    """The symbols of the model's CTC layer in their order, by asrpipe's names; or none, if it has no such layer."""
    with using_transformers(name) as library:
        architectures = _published_blueprint(library, name)["config"].get("architectures") or ()
        if not any(architecture.endswith("ForCTC") for architecture in architectures):
            return []
        chosen_language = {"target_lang": language} if language else {}
        try:
            tokenizer = library.Wav2Vec2CTCTokenizer.from_pretrained(name, **chosen_language)
        except TypeError:
            raise InputError(
                f"{name} has no usable vocab.json, which names its outputs. Put it beside the weights."
            ) from None
        except KeyError:
            raise InputError(f"{name} does not know the language '{language}'. See its vocab.json.") from None
    special_symbols = {tokenizer.pad_token: BLANK, tokenizer.word_delimiter_token: WORD_END}
    return [special_symbols.get(token, token) for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer)))]


def stored_blueprint(weights: Mapping[str, Tensor]) -> str:
    """Return the blueprint that a checkpoint's state dict holds."""
    return weights[BLUEPRINT_KEY].numpy().tobytes().decode()


def published_head(name: str, language: str | None) -> dict[str, tuple[Tensor, Tensor]]:
    """Return the weights [dim] and the bias of each symbol in the model's CTC layer, or nothing if it has none.

    The keys are asrpipe's names for the symbols. The blank and the word end come first.
    """
    symbols = published_symbols(name, language)
    if not symbols:
        return {}
    with using_transformers(name) as library:
        layer = _published_ctc_model(library, name, language).lm_head.requires_grad_(False)
    symbols += [f"<unused{number}>" for number in range(len(symbols), layer.out_features)]
    rows = dict(zip(symbols, zip(layer.weight, layer.bias, strict=True), strict=False))
    leading_rows = {symbol: rows.pop(symbol) for symbol in (BLANK, WORD_END) if symbol in rows}
    return leading_rows | rows


class PretrainedEncoder(Encoder):
    """An encoder that wraps a model of the wav2vec 2.0 family. Its input is the waveform, [rows, samples, 1].

    Without a `blueprint`, it loads the published weights. With one, it builds only the architecture, for a
    checkpoint's weights to be loaded into.
    """

    def __init__(
        self, input_dim: int, pretrained: str, language: str | None, freeze: int, dropout: float, blueprint: str | None
    ) -> None:
        super().__init__()
        overrides = _NO_RANDOM_MASKING | dict.fromkeys(_DROPOUT_KEYS, dropout)
        with using_transformers(pretrained) as library:
            description = json.loads(blueprint) if blueprint else _published_blueprint(library, pretrained)
            settings = description["config"] | overrides
            config = library.AutoConfig.for_model(**settings)
            if config.model_type not in MODEL_TYPES:
                raise ValueError(f"it is a {config.model_type} model.")
            if blueprint:
                self.body = library.AutoModel.from_config(config, trust_remote_code=False).float()
            else:
                self.body = _published_body(library, pretrained, config, language)
        blueprint_bytes = (blueprint or json.dumps(description)).encode()
        self.register_buffer("blueprint", torch.tensor(list(blueprint_bytes), dtype=torch.uint8))
        self.output_dim = config.hidden_size
        self.subsampling = config.inputs_to_logits_ratio
        self._normalise = description["normalise"]
        self._kernels_and_strides = list(zip(config.conv_kernel, config.conv_stride, strict=True))
        first_convolution = self.body.feature_extractor.conv_layers[0]
        if isinstance(first_convolution.layer_norm, nn.GroupNorm):
            first_convolution.layer_norm = _MaskedGroupNorm(first_convolution.layer_norm)
        self._masks_positions = config.model_type == "data2vec-audio" or getattr(config, "conv_pos_batch_norm", False)
        if self._masks_positions:
            for layer in self.body.encoder.pos_conv_embed.modules():
                if isinstance(layer, nn.Conv1d):
                    layer.register_forward_pre_hook(_without_padding)
        self._freeze(freeze)

    def train(self, mode: bool = True) -> Self:
        """A batch norm keeps its published statistics, since those of a batch would count its padding."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d):
                layer.eval()
        return self

    def _freeze(self, count: int) -> None:
        """Freeze the convolutions. If `count` is above 0, freeze all but the transformer layers after that many."""
        layers = self.body.encoder.layers
        if count > len(layers):
            raise InputError(f"model.encoder.freeze: this model has only {len(layers)} layers. Freeze fewer.")
        self.body.feature_extractor._freeze_parameters()
        if count:
            self.body.requires_grad_(False)
            layers[count:].requires_grad_(True)

    def output_lengths(self, lengths: Lengths) -> Lengths:
        for kernel, stride in self._kernels_and_strides:
            lengths = (lengths - kernel) // stride + 1
        return lengths * (lengths > 0)  # a clamp at 0 that works for numbers, arrays and tensors alike

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        min_samples = 2 * self.subsampling  # enough for one frame, so that an empty row attends to something
        samples = features[:, :, 0] / INT16_FULL_SCALE  # [rows, samples]
        samples = F.pad(samples, (0, max(0, min_samples - samples.shape[1])))
        lengths = torch.where(self.output_lengths(lengths) > 0, lengths, min_samples)
        mask = frame_mask(lengths, samples.shape[1])
        if self._normalise:
            samples = _standardise(samples[:, None], lengths, _WAVEFORM_NORM_EPS)[:, 0] * mask
        first_norm = self.body.feature_extractor.conv_layers[0].layer_norm
        if isinstance(first_norm, _MaskedGroupNorm):
            kernel, stride = self._kernels_and_strides[0]
            _present_pass.first_lengths = (lengths - kernel) // stride + 1
        if self._masks_positions:
            frames = self.output_lengths(samples.shape[1])  # type: ignore[type-var]
            _present_pass.frame_mask = frame_mask(self.output_lengths(lengths), frames)[:, None]
        hidden = self.body(samples, attention_mask=mask.long()).last_hidden_state
        if self.training and hasattr(self.body, "masked_spec_embed"):  # DDP waits for a gradient of every weight
            return hidden + 0 * self.body.masked_spec_embed
        return hidden


def _without_padding(convolution: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """In some models, the padding is no longer 0 when it reaches a convolution that encodes positions."""
    return inputs[0] * _present_pass.frame_mask


class _MaskedGroupNorm(nn.Module):
    """A replacement for the first normalisation of the base models, which leaves padding out of its statistics.

    The published layer counts the padding too, so the words would depend on the other rows of the batch.
    """

    def __init__(self, published: nn.GroupNorm) -> None:
        super().__init__()
        self.weight = published.weight
        self.bias = published.bias
        self.eps = published.eps

    def forward(self, hidden: Tensor) -> Tensor:
        standardised = _standardise(hidden, _present_pass.first_lengths, self.eps)
        return torch.addcmul(self.bias[:, None], standardised, self.weight[:, None])


def _standardise(values: Tensor, lengths: Tensor, eps: float) -> Tensor:
    """Give each channel of `values` [rows, channels, time] zero mean and unit variance over its row's length."""
    mask = frame_mask(lengths, values.shape[2])
    mean_weights = (mask / lengths[:, None])[:, :, None]  # [rows, time, 1]
    with torch.autocast(values.device.type, enabled=False):
        centred = values.float() - values.float() @ mean_weights
        variance = centred.square() @ mean_weights
        return centred * (variance + eps).rsqrt()
