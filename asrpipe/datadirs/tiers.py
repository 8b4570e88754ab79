"""Choosing the tiers that hold the transcripts, among those of a TextGrid or an ELAN file."""

import re
from collections.abc import Collection, Mapping

from asrpipe.datadirs.manifest import Manifest
from asrpipe.errors import InputError, some_of

_TIERS_IN_ERROR = 20


def choose_tiers(has_text: Mapping[str, bool], manifest: Manifest) -> list[str]:
    """The tiers that `tiers` names, or without it the only tier that has text. `has_text` lists all by name."""
    patterns = manifest.config.tiers
    filled = [name for name in has_text if has_text[name]]
    if patterns:
        chosen = [name for name in has_text if any(matches_tier(name, pattern) for pattern in patterns)]
        if chosen or not filled:
            return chosen
        problem = f"it has no tier {' or '.join(map(repr, patterns))}, but {_listed(filled)}"
    elif len(filled) > 1:
        problem = f"it has several tiers: {_listed(filled)}"
    else:
        return filled
    key = manifest.config.spell("tiers", "NAME")
    raise InputError(f"{manifest.path}: {problem}. Name those that hold the transcripts with {key}.")


def matches_tier(name: str, pattern: str) -> bool:
    """Whether the name fits a pattern in which `*` is any text. Letter case does not count."""
    expression = ".*".join(map(re.escape, pattern.split("*")))
    return re.fullmatch(expression, name.strip(), re.IGNORECASE) is not None


def _listed(names: Collection[str]) -> str:
    return some_of([repr(name) for name in names], _TIERS_IN_ERROR)
