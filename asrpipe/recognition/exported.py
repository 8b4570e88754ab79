"""An exported model's folder, and the trained system that it holds. It has no pickle and no code."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from asrpipe.config.decoders import PluginDecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.config.section import absolute
from asrpipe.errors import InputError, check_version
from asrpipe.files import digest, file_digest, write_json
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.lattices.calibration import Calibration
from asrpipe.lattices.weights import Weights
from asrpipe.layout import ExperimentFolder
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.card import ModelCard
from asrpipe.recognition.decoders import PRIOR_COUNTS, SystemDecoder
from asrpipe.recognition.onnx_scorer import OnnxScorer
from asrpipe.recognition.scorer import NetworkShape
from asrpipe.recognition.system import TrainedSystem

EXPORT_VERSION = 1
DESCRIPTION = "model.json"
NETWORK = "model.onnx"
DECODER = "graph"
DETECTOR = "vad.onnx"
TEXT_MAP = "text.map"
_ADVICE = "Copy the whole folder again, or export the model again."


def is_exported(path: Path) -> bool:
    """Whether the path is an exported folder, even an incomplete one, or one of its main files."""
    folder = path.parent if path.name in (DESCRIPTION, NETWORK) else path
    if ExperimentFolder(folder).checkpoints.is_dir():  # such files in an experiment are the user's own
        return False
    return any((folder / name).is_file() for name in (DESCRIPTION, NETWORK, DETECTOR))


def write_description(folder: Path, description: dict[str, Any]) -> None:
    """Complete a folder with its description, which gains a hash of each file that is there, and one of itself."""
    files = {path.relative_to(folder).as_posix(): file_digest(path) for path in folder.rglob("*") if path.is_file()}
    description = {"format_version": EXPORT_VERSION, **description, "files": dict(sorted(files.items()))}
    write_json(folder / DESCRIPTION, description | {"digest": digest(description)})


@dataclass(frozen=True)
class ExportedModel:
    """A MODEL that is an exported folder."""

    name: str
    folder: Path
    description: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Open a folder, and refuse it unless each of its files is as it was written."""
        folder = path if path.is_dir() else path.parent
        description = _read_description(folder / DESCRIPTION)
        for name, expected in description["files"].items():
            file = folder / name
            if Path(name).anchor or ".." in Path(name).parts:
                raise InputError(f"{folder / DESCRIPTION}: it lists {name}, which is outside its folder. {_ADVICE}")
            if not file.is_file():
                raise InputError(f"{file}: this file of the exported model is missing. {_ADVICE}")
            if file_digest(file) != expected:
                raise InputError(f"{file}: this file of the exported model is damaged or changed. {_ADVICE}")
        return cls(str(folder), absolute(folder), description)

    @property
    def path(self) -> Path:
        """The file that stands for the whole model, since it has the hashes of the others."""
        return self.folder / DESCRIPTION

    @property
    def short_name(self) -> str:
        return self.folder.name

    @property
    def step(self) -> int:
        return self.description["step"]

    @property
    def epoch(self) -> int:
        return self.description["epoch"]

    def system(self, device: str = "auto", trust_model: bool = False) -> TrainedSystem:
        if device not in ("auto", "cpu"):
            raise InputError(f"an exported model runs on the CPU, not on {device}. Leave the device out.")
        stored = self.description
        config = self._config()
        hmms = Hmms.from_dict(stored["hmms"]) if stored["hmms"] else None
        if hmms and stored["hmms"]["spelling"] == stored["units"]:
            units = hmms.spelling  # a large lexicon is worth parsing only once
        else:
            units = Units.from_dict(stored["units"])
        card = ModelCard(config, units, np.array(stored["feature_stats"]), hmms, PluginCode())
        [(name, settings)] = config.decoders.items()
        if isinstance(settings, PluginDecoderConfig):
            raise InputError(f"{self.path}: it names the plug-in {settings.type}, but an exported model runs no code.")
        decoder = SystemDecoder(name, settings)
        if decoder.is_tunable:
            weights = stored["chosen_weights"] and Weights(**stored["chosen_weights"])
            calibration = Calibration(**stored["calibration"]) if stored.get("calibration") else None
            decoder = replace(decoder, folder=self.folder / DECODER, chosen_weights=weights, calibration=calibration)
        shape = NetworkShape(**stored["network"])
        return TrainedSystem(
            self.name,
            card,
            config,
            {name: decoder},
            make_scorer=lambda loader: OnnxScorer(self.folder / NETWORK, shape),
            trust_model=trust_model,
            detector_file=self.folder / DETECTOR,
        )

    def _config(self) -> Config:
        """The stored config, with the folder's own copies in place of the files that it names."""
        tree = self.description["config"]
        for section, key, name in (("text", "map", TEXT_MAP), ("priors", "counts", PRIOR_COUNTS)):
            if tree[section][key]:
                tree = tree | {section: tree[section] | {key: str(self.folder / name)}}
        try:
            return Config.model_validate(tree)
        except ValidationError as error:
            key = ".".join(map(str, error.errors()[0]["loc"]))
            raise InputError(f"{self.path}: this asrpipe does not know its setting {key}. Upgrade asrpipe.") from None


def _read_description(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: this file of the exported model is missing. {_ADVICE}")
    try:
        description = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError):
        description = {}
    check_version(description.get("format_version", EXPORT_VERSION), EXPORT_VERSION, path)
    if description.pop("digest", None) != digest(description):
        raise InputError(f"{path}: this file of the exported model is damaged or changed. {_ADVICE}")
    return description
