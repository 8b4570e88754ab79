"""Reading a published model with Hugging Face's transformers. No code of a model's own is ever run."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from torch import Tensor

from asrpipe.errors import InputError, short_reason, some_of
from asrpipe.lang.units import BLANK, WORD_END
from asrpipe.progress import log

MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "data2vec-audio", "unispeech", "unispeech-sat")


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
        reason = short_reason(error)
        raise InputError(
            f"the pretrained model {name} cannot be loaded: {reason} Give a hub name or a folder."
        ) from None


def published_blueprint(library: Any, name: str) -> dict[str, Any]:
    """Return a published model's config, and whether it expects a normalised waveform."""
    config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
    if config.model_type not in MODEL_TYPES or getattr(config, "add_adapter", False):
        raise ValueError(f"it is a {config.model_type} model, and only plain {', '.join(MODEL_TYPES)} will do.")
    extractor = library.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False)
    return {"config": config.to_dict(), "normalise": extractor.do_normalize}


def published_body(library: Any, name: str, config: Any, language: str | None) -> Any:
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
        architectures = published_blueprint(library, name)["config"].get("architectures") or ()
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
