"""Choosing the utterances of a held-out set, so that it shares as little as it can with the rest."""

import random
from collections.abc import Mapping
from typing import Literal, NamedTuple

from asrpipe.errors import InputError
from asrpipe.kaldi.datadir import utterances_by_speaker

Grouping = Literal["speaker", "recording", "utterance"]

_SMALLEST_FIT = 1 / 3  # a held-out set is near the size that was asked for from this part of it ...
_LARGEST_FIT = 2  # ... up to this multiple
_WANTED_GROUPS = 3  # in a set that weights are tuned on, so that it is not tuned to one voice


class HeldOut(NamedTuple):
    """The utterances that are held out, and what they were kept together by."""

    utterances: set[str]
    by: Grouping


def hold_out(
    speakers: Mapping[str, str], recordings: Mapping[str, str], share: float, seed: int, min_groups: int = 2
) -> HeldOut:
    """Choose about `share` of the utterances. Both mappings have the utterances for their keys.

    Whole speakers are held out if there are `min_groups` of them, else whole recordings, else single utterances. With
    `min_groups` above 2, the groups must also come near the share, and several small ones are preferred to a large one.
    """
    if len(speakers) < 2:
        raise InputError("a set of one utterance cannot be split. Add more.")
    target_size = share * len(speakers)
    is_choosy = min_groups > 2
    groupings: dict[Grouping, Mapping[str, str]] = {"speaker": speakers, "recording": recordings}
    for by, group_of in groupings.items():
        groups = _shuffled_groups(group_of, seed)
        if len(groups) < min_groups or not _are_real_groups(group_of, by):
            continue
        if is_choosy:
            groups.sort(key=lambda group: len(group) > target_size / _WANTED_GROUPS)  # the small ones come first
        chosen = _fill(groups, target_size)
        if not is_choosy or _SMALLEST_FIT * target_size <= len(chosen) <= _LARGEST_FIT * max(target_size, 1):
            return HeldOut(chosen, by)
    singles = _shuffled_groups({utterance: utterance for utterance in speakers}, seed)
    return HeldOut(_fill(singles, target_size), "utterance")


def _are_real_groups(group_of: Mapping[str, str], by: Grouping) -> bool:
    """Whether the groups are more than the stand-ins that a set has when it names no speakers or has no segments."""
    if by == "speaker":
        return any(speaker != utterance for utterance, speaker in group_of.items())
    return len(set(group_of.values())) < len(group_of)


def _shuffled_groups(group_of: Mapping[str, str], seed: int) -> list[list[str]]:
    members = utterances_by_speaker(group_of)
    groups = [members[name] for name in sorted(members)]
    random.Random(seed).shuffle(groups)
    return groups


def _fill(groups: list[list[str]], target_size: float) -> set[str]:
    """Take each group in turn that brings the size nearer to the target, or failing that the smallest group."""
    chosen: set[str] = set()
    for group in groups[:-1]:  # the last group always stays, so that the other part is not empty
        brings_closer = abs(len(chosen) + len(group) - target_size) < abs(len(chosen) - target_size)
        if brings_closer:
            chosen.update(group)
    smallest_group = min(groups, key=len)
    return chosen or set(smallest_group)
