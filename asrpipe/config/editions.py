"""The editions of the shipped configs. They improve, but an experiment keeps the edition that it began with.

Before a shipped config's settings change, its file is copied to `configs/editions/N`, where N is the edition that ends,
and NEWEST_EDITION is raised.
"""

import re
from pathlib import Path

from asrpipe.files import read_json
from asrpipe.layout import ExperimentFolder

NEWEST_EDITION = 4

_PACKAGE = Path(__file__).parents[1]
SHIPPED_CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
EARLIER_EDITIONS = SHIPPED_CONFIGS / "editions"


def shipped_name(path: Path) -> Path | None:
    """A shipped config's name, such as an4/ctc, or None for any other file."""
    path, shipped = path.resolve(), SHIPPED_CONFIGS.resolve()
    return path.relative_to(shipped).with_suffix("") if path.is_relative_to(shipped) else None


def shipped_names() -> list[str]:
    files = [path for path in SHIPPED_CONFIGS.rglob("*.yaml") if not path.is_relative_to(EARLIER_EDITIONS)]
    return sorted(path.relative_to(SHIPPED_CONFIGS).with_suffix("").as_posix() for path in files)


def in_edition(path: Path, edition: int) -> Path:
    """The file with the text that a config had in this edition."""
    name = shipped_name(path)
    copies = [EARLIER_EDITIONS / str(number) / f"{name}.yaml" for number in range(edition, NEWEST_EDITION)]
    return next((copy for copy in copies if name and copy.is_file()), path)


def edition_of(folder: ExperimentFolder) -> int:
    """The edition that an experiment's training began with, or before that its last run. Older ones do not say."""
    if folder.training_start.exists():
        return read_json(folder.training_start).get("edition", 1)
    if not folder.has_run:
        return NEWEST_EDITION
    stated = re.search(rb"^edition: (\d+)\s*$", folder.config.read_bytes(), re.MULTILINE)
    return int(stated[1]) if stated else 1
