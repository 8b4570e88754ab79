"""All the tables of a data directory, kept in step with each other."""

from collections.abc import Collection, Mapping
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import PARTIAL, split_fields
from asrpipe.kaldi.data_checks import keyed_by
from asrpipe.kaldi.datadir import utterances_by_speaker

Rows = dict[str, dict[str, str]]  # by table, then by key
_OTHERS = ["segments", "text", "utt2spk", "utt2dur", "utt2num_frames", "utt2num_samples", "utt2lang", "utt2uniq"]
_OTHERS += ["spk2utt", "spk2gender", "reco2dur", "reco2file_and_channel", "reco2num_frames"]


def table_names(folder: Path) -> list[str]:
    """The tables that the folder has; wav.scp or feats.scp first."""
    scps = sorted(path.name for path in folder.glob("*.scp") if not path.name.endswith(PARTIAL))
    names = dict.fromkeys(["wav.scp", "feats.scp", *scps, *_OTHERS])
    if all(keyed_by(name) == "speaker" for name in scps):
        problem = "has neither wav.scp nor feats.scp" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {problem}. Name a Kaldi data directory, or make one with 'asrpipe data import'.")
    return [name for name in names if (folder / name).is_file()]


def utterances_of(rows: Rows) -> Collection[str]:
    return rows.get("segments", next(iter(rows.values()))).keys()


def speaker_table(rows: Rows) -> Mapping[str, str]:
    return rows.get("utt2spk") or {key: key for key in utterances_of(rows)}


def restricted(rows: Rows, utterances: Collection[str]) -> Rows:
    """With only these utterances, their recordings and their speakers. spk2utt is made anew."""
    speakers = {key: speaker for key, speaker in speaker_table(rows).items() if key in utterances}
    recordings = utterances
    if "segments" in rows:
        recordings = {split_fields(value)[0] for key, value in rows["segments"].items() if key in utterances and value}
    wanted = {"utterance": utterances, "recording": recordings, "speaker": set(speakers.values())}
    kept = {}
    for name, table in rows.items():
        keys = wanted[keyed_by(name)] if "utt2spk" in rows or keyed_by(name) != "speaker" else table
        kept[name] = {key: value for key, value in table.items() if key in keys}
    by_speaker = {speaker: " ".join(keys) for speaker, keys in utterances_by_speaker(speakers).items()}
    return kept | {"utt2spk": speakers, "spk2utt": by_speaker}
