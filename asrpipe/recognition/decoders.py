"""A trained system's decoders: each with its settings, its graph, and the weights that were chosen on dev."""

import filecmp
import hashlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from asrpipe.config.align import PriorsConfig
from asrpipe.config.decoders import (
    AnyDecoderConfig,
    DecoderConfig,
    GraphDecoderConfig,
    GreedyDecoderConfig,
    JointDecoderConfig,
    LmDecoderConfig,
    PluginDecoderConfig,
    ScoreKind,
    SpellingDecoderConfig,
    TunedDecoderConfig,
)
from asrpipe.decoding.decoder import ALLOWED_WORDS, LM, Decoder
from asrpipe.decoding.grid import Grid
from asrpipe.errors import InputError, check_version
from asrpipe.files import copy_if_different, read_json, read_lines, write_json
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.kaldi.tables import read_symbols
from asrpipe.lang.classes import Classes, score_kind
from asrpipe.lang.lm_store import open_lm
from asrpipe.lang.pieces import continues
from asrpipe.lattices.calibration import Calibration
from asrpipe.lattices.weights import Weights
from asrpipe.plugins.loader import ClassLoader, check_arguments
from asrpipe.plugins.source import PluginCode
from asrpipe.workflow.record import RECORD

# These lie in the decoder's own folder, so they travel with its graph, and vanish when that is built again.
TUNING = "decoder.json"
PRIOR_COUNTS = "prior_counts.txt"
TUNING_VERSION = 1
_SAMPLED_BYTES = 1 << 20
_WITHOUT_WEIGHTS = Grid.of([1.0], [0.0])


@dataclass(frozen=True)
class SystemDecoder:
    """One of a system's ways to decode. It is only a description, and `open` gives the search itself."""

    name: str
    config: DecoderConfig
    folder: Path | None = None  # with its graph or LM
    chosen_weights: Weights | None = None  # on dev
    calibration: Calibration | None = None  # of the confidences, fitted there too
    priors: PriorsConfig | None = None  # those that a hybrid's scores had when the weights were chosen
    chosen_for: str | None = None  # the fingerprint of the network that the weights were chosen for
    code: PluginCode | None = None  # of a plug-in decoder
    is_trusted: bool = False  # whether that code may run

    @classmethod
    def greedy(cls) -> Self:
        return cls("greedy", GreedyDecoderConfig())

    @property
    def is_tunable(self) -> bool:
        return isinstance(self.config, TunedDecoderConfig)

    @property
    def lacks_folder(self) -> bool:
        config = self.config
        if isinstance(config, JointDecoderConfig) and not (config.has_lm or config.lexicon):
            return False
        return isinstance(config, LmDecoderConfig) and self.folder is None

    @property
    def grid(self) -> Grid:
        if not isinstance(self.config, TunedDecoderConfig):
            return _WITHOUT_WEIGHTS
        return Grid.of(self.config.lm_weights, self.config.word_penalties, self.config.caution)

    @property
    def weights(self) -> Weights:
        """The weights that were chosen on dev, or else the middle of the grid."""
        return self.chosen_weights or self.grid.middle

    def find_class(self, scores: ScoreKind) -> type[Decoder[Any]]:
        """The class of the search, if it may be run and takes this kind of scores."""
        key = f"decoders.{self.name}"
        loader = ClassLoader.for_model(self.code, self.is_trusted, f"the decoder {self.name}")
        found = loader.find(self.config.class_path, Decoder, key)
        if scores not in found.takes:
            raise InputError(f"{key}: {self.config.type} cannot search the first head's {scores.value}. Use another.")
        if isinstance(self.config, PluginDecoderConfig):
            check_arguments(found, ["the classes"], self.config.options, key)
        return found

    def open(self, classes: Classes, model_name: object = "the model") -> Decoder[Any]:
        """Load the search, and refuse it unless its graph was built for these classes."""
        found = self.find_class(score_kind(classes))
        try:
            return found.from_config(self.config, self.folder, classes)
        except InputError as error:
            raise InputError(f"the decoder {self.name} cannot serve {model_name}: {error}") from None

    def vocabulary(self, classes: Classes) -> Collection[str] | None:
        """The words that it can write, or None if it can spell any word or does not tell."""
        config, folder = self.config, self.folder
        if folder and isinstance(config, GraphDecoderConfig):
            words = set(read_symbols(folder / "words.txt").values())
            return None if any(map(continues, words)) else words
        if folder and isinstance(config, SpellingDecoderConfig):
            if (folder / ALLOWED_WORDS).exists():
                return {word for _, word in read_lines(folder / ALLOWED_WORDS)}
            if config.unknown_penalty is None and (folder / LM).exists():
                return set(open_lm(folder / LM).words)
        return None

    def has_graph(self, folder: Path) -> bool:
        """Whether it searches the same graph as the one in this folder, by content."""
        if self.folder is None or not isinstance(self.config, GraphDecoderConfig):
            return False
        names = (graph_file(self.folder).name, "words.txt")
        matching, _, _ = filecmp.cmpfiles(self.folder, folder, names, shallow=False)
        return len(matching) == len(names)

    def search_files(self) -> list[Path]:
        """The files in its folder that the search may read."""
        paths = sorted(self.folder.rglob("*")) if self.folder else []
        return [path for path in paths if path.is_file() and path.name not in (RECORD, TUNING, PRIOR_COUNTS)]

    def _sampled_content(self) -> str:
        """A hash of those files' sizes and beginnings. A whole graph may take too long to read on every run."""
        hasher = hashlib.sha256()
        for path in self.search_files():
            with open(path, "rb") as file:
                hasher.update(str(path.stat().st_size).encode() + file.read(_SAMPLED_BYTES))
        return hasher.hexdigest()[:16]

    def save_tuning(self) -> None:
        """Store all that the chosen weights hold for in the decoder's folder, unless it is there already."""
        assert self.folder and self.chosen_weights
        priors = None
        if self.priors:
            priors = {"scale": self.priors.scale, "has_counts": self.priors.counts is not None}
            if self.priors.counts:
                copy_if_different(self.priors.counts, self.folder / PRIOR_COUNTS)
        tuning = {
            "version": TUNING_VERSION,
            "settings": self.config.model_dump(mode="json"),
            "weights": self.chosen_weights._asdict(),
            "network": self.chosen_for,
            "files": self._sampled_content(),
            "priors": priors,
            "code": self.code and self.code.as_dict(),
        }
        if self.calibration:
            tuning["calibration"] = self.calibration._asdict()
        path = self.folder / TUNING
        if not (path.exists() and read_json(path) == tuning):
            write_json(path, tuning)

    def with_stored_tuning(self) -> Self:
        """The decoder as `save_tuning` left it. It is unchanged if its folder has no tuning, or other files by now."""
        if self.folder is None or not (self.folder / TUNING).exists():
            return self
        path = self.folder / TUNING
        tuning = read_json(path)
        try:
            check_version(tuning["version"], TUNING_VERSION, path)
            return self._with_tuning(tuning, self.folder) if tuning["files"] == self._sampled_content() else self
        except (KeyError, TypeError, ValidationError):
            raise InputError(f"{path}: this file is damaged. Delete it, and run its experiment again.") from None

    def _with_tuning(self, tuning: dict[str, Any], folder: Path) -> Self:
        priors = None
        if tuning["priors"]:
            counts = folder / PRIOR_COUNTS if tuning["priors"]["has_counts"] else None
            priors = PriorsConfig(scale=tuning["priors"]["scale"], counts=counts)
        return replace(
            self,
            config=TypeAdapter(AnyDecoderConfig).validate_python(tuning["settings"]),
            chosen_weights=Weights(**tuning["weights"]),
            calibration=Calibration(**tuning["calibration"]) if "calibration" in tuning else None,
            priors=priors,
            chosen_for=tuning["network"],
            code=PluginCode.from_dict(tuning["code"], folder / TUNING) if tuning["code"] else None,
        )
