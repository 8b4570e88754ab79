"""Reads Kaldi's conf/fbank.conf and conf/mfcc.conf as feature options."""

from pathlib import Path
from typing import Any

from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import InputError, nearest
from asrpipe.files import read_lines

# These are accepted with any value: audio is always resampled, and without a warp factor VTLN's edges do nothing.
_IGNORED_OPTIONS = {"allow_downsample", "allow_upsample", "vtln_low", "vtln_high", "max_feature_vectors", "debug_mel"}
# asrpipe lacks these, so each is accepted only with the value that turns it off.
_OFF_VALUES = {
    "subtract_mean": "false",
    "vtln_warp": "1.0",
    "htk_mode": "false",
    "channel": "-1",
    "min_duration": "0",
}


def read_kaldi_conf(path: Path) -> dict[str, Any]:
    """Return a value for every feature option. Those that the file leaves out have Kaldi's defaults."""
    options: dict[str, Any] = {}
    for number, line in read_lines(path):
        option = line.partition("#")[0].strip()
        if not option:
            continue
        if not option.startswith("--") or " --" in option:
            raise InputError(f"{path}:{number}: expected one option, such as --num-mel-bins=40.")
        name, _, value = option.removeprefix("--").partition("=")
        key = name.strip().lower().replace("-", "_")
        value = value.strip() or "true"
        if key in ExtractionConfig.model_fields:
            options[key] = value
        elif key not in _IGNORED_OPTIONS and _OFF_VALUES.get(key) != value:
            advice = nearest(name, [known.replace("_", "-") for known in ExtractionConfig.model_fields])
            raise InputError(f"{path}:{number}: asrpipe has no option --{name}. {advice}")
    defaults = ExtractionConfig().model_dump(exclude={"compress"})
    return defaults | {"type": _feature_type(path, options)} | options


def _feature_type(path: Path, options: dict[str, Any]) -> str:
    """Tell fbank from MFCC by the file's name or, failing that, by an option that only MFCC has."""
    name = path.name.lower()
    if "mfcc" in name:
        return "mfcc"
    if "fbank" in name:
        return "fbank"
    return "mfcc" if "num_ceps" in options else "fbank"
