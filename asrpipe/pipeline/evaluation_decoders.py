"""Which decoders an evaluation uses: the system's own, as the user's overrides change them."""

import re
from dataclasses import replace
from pathlib import Path

from asrpipe.config.decoders import (
    DecoderConfig,
    GraphDecoderConfig,
    GreedyDecoderConfig,
    JointDecoderConfig,
    LmDecoderConfig,
    PrefixDecoderConfig,
    ScoreKind,
    WhisperDecoderConfig,
    with_defaults_for,
)
from asrpipe.config.lang import LangConfig
from asrpipe.config.section import CORPUS_FILE_PREFIX
from asrpipe.errors import nearest
from asrpipe.lattices.weights import Weights
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.graphs import add_decoder, describe_lm, ready_graph
from asrpipe.progress import log
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.system import TrainedSystem

_WEIGHT_KEYS = ("lm_weights", "word_penalties")
LM_KEYS = {"lang.lm", *(f"lang.lm_{key}" for key in ("order", "units", "text", "words", "ngrams", "classes"))}
_LANG_SOURCES = {*LM_KEYS, "lang.graph"}


def add_evaluation_decoders(plan: Plan, system: TrainedSystem, overridden: set[str]) -> None:
    """Fill in `plan.decoders`, adding the tasks for any graph that the overrides ask for."""
    new_source = overridden & _LANG_SOURCES
    if new_source:
        system.require_frame_scores(min(new_source))
    lacking = []
    overridden_keys = {}  # by the decoders' final names
    for name, settings in _configured_decoders(plan, new_source).items():
        own_keys = {key.removeprefix(f"decoders.{name}.") for key in overridden if key.startswith(f"decoders.{name}.")}
        stored = system.decoders.get(name)
        if stored and isinstance(settings, JointDecoderConfig):
            settings = _with_grid_for_its_lm(settings, stored.config, own_keys)
        if isinstance(settings, WhisperDecoderConfig) and "device" not in own_keys:
            settings = settings.model_copy(update={"device": plan.config.device})
        if stored is None and own_keys and not own_keys & {"type", *settings.folder_keys}:
            log.warning("the model has no decoder '%s', so one is added. %s", name, nearest(name, system.decoders))
        if new_source and _takes_source(settings, new_source):
            name = _true_name(name, settings, plan)
            plan.decoders[name] = _with_new_folder(plan, system, name, settings, own_keys)
        elif stored is None or own_keys & {"type", *settings.folder_keys}:
            plan.decoders[name] = _with_new_folder(plan, system, name, settings, own_keys)
            if stored and isinstance(settings, LmDecoderConfig) and own_keys & {"lm", "lm_order", "graph"}:
                plan.notes.append(
                    f"{name} decodes with {describe_lm(settings, plan.config.lang)}, not with its own LM."
                )
        elif stored.lacks_folder and isinstance(settings, JointDecoderConfig):
            given = settings.model_dump(include=own_keys)
            plan.decoders[name] = SystemDecoder(name, settings.without_folder().model_copy(update=given))
            plan.notes.append(f"{name} decodes with no LM, since its own is not at hand.")
        elif stored.lacks_folder:
            lacking.append(name)
        else:
            system.open_decoder(stored)  # a graph that does not fit is refused before anything is written
            plan.decoders[name] = _with_overridden_settings(stored, settings, own_keys)
        overridden_keys[name] = own_keys
    if lacking and not any(decoder.folder for decoder in plan.decoders.values()):
        _do_without_graphs(plan, lacking)
    elif lacking:
        log.info("the graph of the decoder %s is not at hand, so it is left out", ", ".join(lacking))
    if plan.dev is None:
        plan.notes += _notes_on_weights(plan, overridden_keys)


def _with_grid_for_its_lm(settings: JointDecoderConfig, stored: DecoderConfig, own_keys: set[str]) -> DecoderConfig:
    """The weights that suit a search with an LM do not suit one without, so they go back to their defaults."""
    if not isinstance(stored, JointDecoderConfig) or stored.has_lm == settings.has_lm:
        return settings
    return type(settings)(**settings.model_dump(exclude=set(_WEIGHT_KEYS) - own_keys))


def _configured_decoders(plan: Plan, new_source: set[str]) -> dict[str, DecoderConfig]:
    """The config's decoders, and one more if none of them would use the LM or graph that the user has named."""
    decoders: dict[str, DecoderConfig] = dict(plan.config.decoders)
    if not new_source or any(_takes_source(settings, new_source) for settings in decoders.values()):
        return decoders
    kind = plan.config.score_kind
    only_greedy = not any(isinstance(settings, LmDecoderConfig) for settings in decoders.values())
    settings: DecoderConfig = with_defaults_for(kind, plan.config.label_subsampling, GraphDecoderConfig())
    if only_greedy and kind is ScoreKind.SPELLINGS and "lang.graph" not in new_source:
        settings = PrefixDecoderConfig()
    name = settings.type
    while name in decoders:
        name += "_new"
    return decoders | {name: settings}


def _takes_source(settings: DecoderConfig, new_source: set[str]) -> bool:
    if new_source == {"lang.graph"} and not isinstance(settings, GraphDecoderConfig):
        return False
    return isinstance(settings, LmDecoderConfig) and settings.follows_lang


def _true_name(name: str, settings: DecoderConfig, plan: Plan) -> str:
    """A name such as `trigram` may describe the LM that was replaced, so the decoder is named after its new one."""
    if name == settings.type:
        return name
    true_name = _name_of_source(plan.config.lang, settings)
    while true_name != name and true_name in {*plan.config.decoders, *plan.decoders}:
        true_name += "_new"
    return true_name


def _name_of_source(lang: LangConfig, settings: DecoderConfig) -> str:
    if lang.graph and isinstance(settings, GraphDecoderConfig):
        file_name = lang.graph.name.removeprefix("graph_")
    elif lang.lm:
        file_name = re.sub(r"(\.arpa)?(\.gz|\.bz2|\.xz)?$", "", Path(lang.lm.removeprefix(CORPUS_FILE_PREFIX)).name)
    else:
        file_name = f"{lang.lm_order}gram"
    return re.sub(r"[^A-Za-z0-9-]+", "_", file_name).strip("_-") or settings.type


def _with_new_folder(
    plan: Plan, system: TrainedSystem, name: str, settings: DecoderConfig, own_keys: set[str]
) -> SystemDecoder:
    """A decoder whose folder is made in this run, unless it names a ready graph for which weights have been chosen."""
    if isinstance(settings, GraphDecoderConfig) and (graph := ready_graph(settings, plan.config.lang)):
        tuned = system.decoder_for_graph(graph, like=SystemDecoder(name, settings))
        system.open_decoder(tuned)  # a graph that does not fit is refused with the model's name
        if tuned.chosen_weights and isinstance(tuned.config, GraphDecoderConfig) and "rescore_lm" not in own_keys:
            changed = settings.model_dump(include=own_keys)
            return _with_overridden_settings(tuned, tuned.config.model_copy(update=changed), own_keys)
    return add_decoder(plan, name, settings)


def _with_overridden_settings(decoder: SystemDecoder, settings: DecoderConfig, own_keys: set[str]) -> SystemDecoder:
    """A weight that the user sets takes the place of the one that was chosen on dev."""
    decoder = replace(decoder, config=settings)
    if decoder.chosen_weights is None:
        return decoder
    given, chosen = decoder.grid.middle, decoder.chosen_weights
    weights = Weights(
        given.lm_weight if "lm_weights" in own_keys else chosen.lm_weight,
        given.word_penalty if "word_penalties" in own_keys else chosen.word_penalty,
    )
    return replace(decoder, chosen_weights=weights)


def _do_without_graphs(plan: Plan, lacking: list[str]) -> None:
    if plan.config.score_kind is ScoreKind.HMM_STATES:
        outcome = "a hybrid model cannot be decoded without one"
    else:
        outcome = "falling back to greedy decoding"
        if not any(isinstance(decoder.config, GreedyDecoderConfig) for decoder in plan.decoders.values()):
            plan.decoders["greedy"] = SystemDecoder.greedy()
    message = (
        "the graph of the decoder %s is not at hand: %s. To decode with one, add lang.lm=FILE.arpa or lang.graph=DIR."
    )
    log.warning(message, ", ".join(lacking), outcome)


def _notes_on_weights(plan: Plan, overridden_keys: dict[str, set[str]]) -> list[str]:
    """Without a dev set, say where each decoder's weights come from."""
    notes = []
    from_dev = []
    for name, decoder in plan.decoders.items():
        given = [key for key in _WEIGHT_KEYS if key in overridden_keys.get(name, ())]
        if given:
            values = dict(zip(_WEIGHT_KEYS, decoder.weights, strict=True))
            notes.append(f"{name} is decoded with {' and '.join(f'{key}={values[key]:g}' for key in given)}, as given.")
        elif decoder.chosen_weights and decoder.chosen_for not in (None, plan.config.network_fingerprint()):
            notes.append(f"The weights that came with the graph of '{name}' were chosen for another model.")
        elif decoder.chosen_weights:
            from_dev.append(f"'{name}'")
        elif len(decoder.grid.points) > 1:
            notes.append(f"The LM weight and word penalty of '{name}' were not tuned: they are the middle of its grid.")
    if from_dev:
        names = ", ".join(from_dev)
        notes.append(f"The LM weight and word penalty of {names} are those that the experiment chose on its dev set.")
    return notes
