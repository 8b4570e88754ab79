"""Warnings about keys that are valid, but have no effect beside the other settings."""

from collections.abc import Iterator, Sequence
from typing import Any

from asrpipe.config.decoders import KEYS_STORED_BY_0_1, DecoderConfig, GraphDecoderConfig, LmDecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.config.lang import LangConfig
from asrpipe.config.layers import Layer, merge_layers
from asrpipe.errors import some_of
from asrpipe.nested import flatten
from asrpipe.progress import log

Unused = tuple[Sequence[str], str]  # keys or whole sections, and why they do nothing


def warn_about_unused_keys(config: Config, users_layers: Sequence[Layer]) -> None:
    """Only the keys that the user set count, not those that a shipped config passes on."""
    tree = merge_layers(users_layers)
    given = flatten(tree)
    not_default = flatten(config.model_dump(mode="json", exclude_defaults=True))
    for patterns, reason in _idle_keys(config):
        warn_unused([key for key in given if key in not_default and is_under(key, patterns)], reason)
    for keys, reason in _dropped_keys(config, tree):
        warn_unused(keys, reason)


def warn_unused(keys: Sequence[str], reason: str) -> None:
    if keys:
        log.warning("%s %s not used: %s", some_of(keys), "is" if len(keys) == 1 else "are", reason)


def is_under(key: str, patterns: Sequence[str]) -> bool:
    """Whether a dotted key is one of these, or lies in one of these sections."""
    return any(key == pattern or key.startswith(f"{pattern}.") for pattern in patterns)


def _dropped_keys(config: Config, tree: dict[str, Any]) -> Iterator[Unused]:
    """The keys that validation has taken out or overruled."""
    for name, decoder in config.decoders.items():
        given = tree.get("decoders", {}).get(name) or {}
        is_stored_config = given.keys() >= KEYS_STORED_BY_0_1
        if not is_stored_config:
            dropped = [key for key, value in given.items() if key not in decoder.model_dump() and value is not None]
            yield [f"decoders.{name}.{key}" for key in dropped], f"a {decoder.type} decoder has no such setting"
    if config.features.type == "waveform" and isinstance(given := tree.get("features"), dict):
        in_effect = config.features.model_dump(mode="json")
        overruled = [key for key, value in given.items() if key != "speeds" and value != in_effect[key]]
        yield [f"features.{key}" for key in overruled], "a pretrained encoder reads the waveform itself"


def _idle_keys(config: Config) -> Iterator[Unused]:
    """The keys that stay in the config, although nothing reads them."""
    yield from _idle_feature_keys(config)
    yield from _idle_lang_keys(config)
    yield from _idle_alignment_keys(config)
    yield from _idle_training_keys(config)
    if config.executor.type == "local":
        yield ["executor"], "executor.type is local"
    if not config.data.has_rounds:
        yield ["data.teacher", "data.rounds"], "neither data.clean nor data.untranscribed is set"
    if not config.data.untranscribed:
        yield ["data.min_confidence"], "data.untranscribed is not set"
    if not config.corpus.name:
        yield ["corpus.url"], "corpus.name is not set"
    if not config.text.map:
        yield ["text.map_columns"], "text.map is not set"
    if config.valid.mode == "sync":
        yield ["valid.workers"], "valid.mode is sync"


def _idle_feature_keys(config: Config) -> Iterator[Unused]:
    features = config.features
    if features.type == "fbank":
        yield ["features.num_ceps", "features.cepstral_lifter"], "the features are fbank, not MFCC"
    if features.type == "mfcc":
        yield ["features.use_log_fbank", "features.use_power"], "the features are MFCC, not fbank"
    if features.window_type != "blackman":
        yield ["features.blackman_coeff"], f"the window is {features.window_type}"
    if features.cmvn == "none":
        yield ["features.norm_vars"], "features.cmvn is none"


def _idle_lang_keys(config: Config) -> Iterator[Unused]:
    lang = config.lang
    if lang.unit_kind != "phone":
        yield ["lang.lexicon"], f"with lang.units={lang.units}, words are spelled"
    if lang.unit_kind != "subword":
        yield ["lang.subwords"], "lang.units is not subword"
    if not lang.lm_is_over_subwords:
        yield ["lang.lm_units"], "only characters can spell a piece of a word, so the LM is over words"
    if not any(_trains_an_lm(decoder, lang) for decoder in config.decoders.values()):
        yield ["lang.lm_units", "lang.lm_text", "lang.lm_skips_dev"], "no decoder trains an LM"
    followers = [d for d in config.decoders.values() if isinstance(d, LmDecoderConfig) and d.follows_lang]
    graph_followers = [decoder for decoder in followers if isinstance(decoder, GraphDecoderConfig)]
    if not graph_followers and not config.align.kaldi_dir:
        yield ["lang.graph"], "no decoder of type graph lacks an LM of its own"
    if not followers:
        yield ["lang.lm", "lang.lm_order"], "no decoder lacks an LM of its own"
    elif lang.graph and followers == graph_followers:
        yield ["lang.lm", "lang.lm_order"], "lang.graph has its own LM. To build a graph, set lang.graph=null"
    elif lang.lm:
        yield ["lang.lm_order"], "lang.lm is set, so no LM is trained"
    for name, decoder in config.decoders.items():
        section = f"decoders.{name}"
        if isinstance(decoder, GraphDecoderConfig) and decoder.graph:
            yield [f"{section}.lm", f"{section}.lm_order"], f"{section}.graph has its own LM"
        elif isinstance(decoder, LmDecoderConfig) and decoder.lm:
            yield [f"{section}.lm_order"], f"{section}.lm is set, so no LM is trained"


def _trains_an_lm(decoder: DecoderConfig, lang: LangConfig) -> bool:
    if not isinstance(decoder, LmDecoderConfig):
        return False
    is_graph = isinstance(decoder, GraphDecoderConfig)
    if decoder.follows_lang:
        return not (lang.lm or (is_graph and lang.graph))
    return bool(decoder.lm_order) and not decoder.lm


def _idle_alignment_keys(config: Config) -> Iterator[Unused]:
    if not config.model.has_frame_head:
        yield ["priors", "model.average_shifts"], "no head has a label for each frame"
    if not config.model.needs_alignments:
        yield ["align"], "no head has labels from alignments"
    elif config.align.kaldi_dir:
        flat_start_keys = ["pdfs", "rounds", "hours", "pronunciation_probs", "realign_epochs", "subsampling"]
        yield [f"align.{key}" for key in flat_start_keys], "the alignments are Kaldi's, so there is no flat start"
    else:
        if config.label_subsampling == 1:
            yield (
                ["align.subsampling"],
                "it needs a frame-level head, and must divide model.encoder.subsampling",
            )
        yield ["align.length_tolerance"], "the alignments of a flat start always have their features' length"


def _idle_training_keys(config: Config) -> Iterator[Unused]:
    train = config.train
    if train.batching == "utterances":
        yield ["train.chunk_frames", "train.context", "train.buffer_frames"], "train.batching is utterances"
    elif train.batching == "frames":
        yield ["train.chunk_frames", "train.curriculum"], "train.batching is frames"
    elif train.curriculum:
        yield ["train.chunk_frames"], "train.curriculum gives the length of the chunks"
    for name, optimizer in train.optimizers.items():
        section = f"train.optimizers.{name}"
        if optimizer.type == "muon":
            yield [f"{section}.beta2", f"{section}.eps"], "Muon has no such setting"
        if optimizer.schedule.type != "plateau":
            yield [f"{section}.schedule.factor", f"{section}.schedule.patience"], "the schedule is not plateau"
