"""The tables of a data directory as a whole: which there are, and how to subset them consistently."""

from collections.abc import Collection, Mapping
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import PARTIAL_SUFFIX, split_fields
from asrpipe.kaldi.data_checks import keyed_by
from asrpipe.kaldi.datadir import utterances_by_speaker
from asrpipe.kaldi.tables import split_key

RowsByTable = dict[str, dict[str, str]]
"""A data directory in memory: `tables["utt2spk"][utterance]` is the rest of that utterance's line in utt2spk."""

_MAIN_SCPS = ("wav.scp", "feats.scp")
_OTHER_TABLES = (
    "segments",
    "text",
    "utt2spk",
    "utt2dur",
    "utt2num_frames",
    "utt2num_samples",
    "utt2lang",
    "utt2uniq",
    "spk2utt",
    "spk2gender",
    "reco2dur",
    "reco2file_and_channel",
    "reco2num_frames",
)


def table_names(folder: Path) -> list[str]:
    """The names of the tables in a data directory: its scp files, and then the others that Kaldi defines."""
    scps = sorted(path.name for path in folder.glob("*.scp") if not path.name.endswith(PARTIAL_SUFFIX))
    if all(keyed_by(name) == "speaker" for name in scps):
        problem = "has neither wav.scp nor feats.scp" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Name a Kaldi data directory, or make one with 'asrpipe data import'.")
    candidates = dict.fromkeys([*_MAIN_SCPS, *scps, *_OTHER_TABLES])
    return [name for name in candidates if (folder / name).is_file()]


def primary_scp(names: Collection[str]) -> str:
    """The table that points at the data: wav.scp, else feats.scp, else the first scp file in alphabetical order."""
    for name in _MAIN_SCPS:
        if name in names:
            return name
    return min(name for name in names if name.endswith(".scp"))


def utterance_ids(tables: RowsByTable) -> Collection[str]:
    """The keys of `segments` if there is one, and otherwise those of the primary scp file."""
    name = "segments" if "segments" in tables else primary_scp(tables)
    return tables[name].keys()


def utt2spk_of(tables: RowsByTable) -> Mapping[str, str]:
    """The speaker of each utterance. Without an utt2spk, each utterance is its own speaker."""
    return tables.get("utt2spk") or {utterance: utterance for utterance in utterance_ids(tables)}


def utt2reco_of(tables: RowsByTable) -> Mapping[str, str]:
    """The recording of each utterance. Without segments, each utterance is its own recording."""
    if "segments" not in tables:
        return {utterance: utterance for utterance in utterance_ids(tables)}
    return {utterance: split_key(segment)[0] for utterance, segment in tables["segments"].items()}


def subset_tables(tables: RowsByTable, utterances: Collection[str]) -> RowsByTable:
    """The tables with only these utterances, their recordings and their speakers.

    The result always has an utt2spk, and a spk2utt that is rebuilt from it.
    """
    utt2spk = {utterance: speaker for utterance, speaker in utt2spk_of(tables).items() if utterance in utterances}
    keys_by_kind = {
        "utterance": utterances,
        "recording": _recordings_of(tables, utterances),
        "speaker": set(utt2spk.values()),
    }
    subset = {}
    for name, table in tables.items():
        kind = keyed_by(name)
        if kind == "speaker" and "utt2spk" not in tables:
            subset[name] = dict(table)  # nothing tells which of these speakers are still needed
        else:
            keys = keys_by_kind[kind]
            subset[name] = {key: value for key, value in table.items() if key in keys}
    subset["utt2spk"] = utt2spk
    subset["spk2utt"] = {speaker: " ".join(ids) for speaker, ids in utterances_by_speaker(utt2spk).items()}
    return subset


def _recordings_of(tables: RowsByTable, utterances: Collection[str]) -> Collection[str]:
    """The ids of the recordings that hold these utterances."""
    if "segments" not in tables:
        return utterances
    segments = tables["segments"]
    return {split_fields(segment)[0] for utterance, segment in segments.items() if utterance in utterances and segment}
