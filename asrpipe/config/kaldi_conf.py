"""Kaldi's conf/fbank.conf and mfcc.conf, as feature options."""

from pathlib import Path
from typing import Any

from asrpipe.config.features import ExtractionConfig
from asrpipe.errors import InputError, nearest
from asrpipe.files import read_lines

# Audio is always resampled, and without a warp factor VTLN's edges do nothing.
_WITHOUT_EFFECT = {"allow_downsample", "allow_upsample", "vtln_low", "vtln_high", "max_feature_vectors", "debug_mel"}
_OFF = {"subtract_mean": "false", "vtln_warp": "1.0", "htk_mode": "false", "channel": "-1", "min_duration": "0"}


def read_kaldi_conf(path: Path) -> dict[str, Any]:
    """Every option: what the file leaves out has Kaldi's default. The file's name tells fbank from MFCC."""
    options: dict[str, Any] = {}
    for number, line in read_lines(path):
        if not (line := line.partition("#")[0].strip()):
            continue
        name, _, value = line.removeprefix("--").partition("=")
        key, value = name.strip().lower().replace("-", "_"), value.strip() or "true"
        if not line.startswith("--") or " --" in line:
            raise InputError(f"{path}:{number}: expected one option, such as --num-mel-bins=40.")
        if key in ExtractionConfig.model_fields:
            options[key] = value
        elif key not in _WITHOUT_EFFECT and _OFF.get(key) != value:
            advice = nearest(name, [known.replace("_", "-") for known in ExtractionConfig.model_fields])
            raise InputError(f"{path}:{number}: asrpipe has no option --{name}. {advice}")
    is_mfcc = "mfcc" in path.name.lower() or ("fbank" not in path.name.lower() and "num_ceps" in options)
    return ExtractionConfig().model_dump(exclude={"compress"}) | {"type": "mfcc" if is_mfcc else "fbank"} | options
