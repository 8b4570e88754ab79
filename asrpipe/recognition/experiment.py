"""Reading the parts of a trained system that an experiment's folder holds beside the checkpoint."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from asrpipe.config.experiment import Config
from asrpipe.config.layers import file_layers
from asrpipe.config.validation import validate
from asrpipe.decoding.decode_folder import WEIGHTS
from asrpipe.files import read_json
from asrpipe.lang.units import Units
from asrpipe.lattices.weights import Weights
from asrpipe.layout import ExperimentFolder
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.card import ModelCard
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.origin import was_trained_here
from asrpipe.workflow.record import Inputs, hash_of, recorded_inputs

CODE_INPUT = "plug-in code"


def code_inputs(code: PluginCode) -> Inputs:
    """What stands for plug-in code among a task's inputs."""
    return {module: hash_of(fingerprint) for module, fingerprint in code.fingerprints().items()}


@dataclass(frozen=True)
class StoredExperiment:
    """An experiment's folder as its last run left it. Nothing here needs the cache or the training data."""

    folder: ExperimentFolder

    @cached_property
    def config(self) -> Config:
        config = validate(Config, file_layers(self.folder.config))
        if config.text.map and self.folder.text_map.exists():
            config = config.model_copy(update={"text": config.text.model_copy(update={"map": self.folder.text_map})})
        return config

    @cached_property
    def was_trained_here(self) -> bool:
        return was_trained_here(self.folder, self.config.exp_dir, self.config.cache_dir)

    def completed_card(self, card: ModelCard) -> ModelCard:
        """A checkpoint's card with the experiment's latest lexicon, and with its plug-in code if the card has none."""
        if card.units.kind == "phone" and recorded_inputs(self.folder.units) is not None:
            card = card.with_lexicon_of(Units.load(self.folder.units))
        if card.code is None and self.folder.adopted_code.exists():
            code = PluginCode.from_dict(read_json(self.folder.adopted_code), self.folder.adopted_code)
            card = replace(card, code=code)
        return card

    def decoder(self, name: str, trust_model: bool) -> SystemDecoder:
        decoder = SystemDecoder(name, self.config.decoders[name], is_trusted=trust_model or self.was_trained_here)
        if not decoder.is_tunable or not self.folder.decoder(name).is_dir():
            return decoder
        decoder = replace(decoder, folder=self.folder.decoder(name)).with_stored_tuning()
        return replace(decoder, chosen_weights=decoder.chosen_weights or self._weights_of_dev_decode(name))

    def _weights_of_dev_decode(self, name: str) -> Weights | None:
        """Release 0.1 kept the weights only in dev's decode folder. They hold if the graph is still the same."""
        if self.config.data.dev is None:
            return None
        decode = self.folder.decode(name, Path(self.config.data.dev).name)
        graph_inputs = recorded_inputs(self.folder.decoder(name))
        if (recorded_inputs(decode) or {}).get("graph") != hash_of(graph_inputs):
            return None
        return Weights(**read_json(decode / WEIGHTS))

    def has_trained(self, code: PluginCode) -> bool:
        """Whether this is the code that the experiment's own run used, and not that of a checkpoint put beside it."""
        if not self.folder.training_start.exists():
            return False
        return read_json(self.folder.training_start)["inputs"].get(CODE_INPUT) == code_inputs(code)

    def results(self) -> list[dict[str, Any]]:
        """The latest rows of results.json, with dev's first. There are none until stage 7 has run once."""
        path = self.folder.scored_results
        return read_json(path) if path.exists() else []

    def dev_error_rates(self) -> dict[str, float]:
        """The latest WER on dev of each decoder that gives words; or the CER, if any decoder is tuned on that."""
        rows = self.results()
        on_dev = [row for row in rows if row["set"] == rows[0]["set"] and row["unit"] == "word"]
        by_cer = any(getattr(decoder, "tune_on", "wer") == "cer" for decoder in self.config.decoders.values())
        return {row["decoder"]: row.get("cer" if by_cer else "wer", row["wer"]) for row in on_dev}
