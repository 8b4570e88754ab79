"""What may be named as a set of speech: a Kaldi data directory, a manifest, or a folder to import."""

from pathlib import Path
from typing import Literal

from asrpipe.config.manifest import ManifestConfig
from asrpipe.datadirs.importing import imported
from asrpipe.kaldi.datadir import DataDir

Role = Literal["train", "dev", "test"]

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz")


def is_data_dir(path: Path) -> bool:
    """Whether this is a Kaldi data directory, as opposed to a manifest or a folder to import."""
    return path.is_dir() and any(path.glob("*.scp"))


def locate_set(path: Path, role: Role) -> Path:
    """The table or subfolder for this role in a folder that has several splits. Any other path is returned as it is."""
    table = path / f"{role}.tsv"
    return table if (path / "clips").is_dir() and table.is_file() else path


def set_name(path: Path) -> str:
    """A folder's name, or a file's name without the suffixes of its compression and its format."""
    if not path.is_file():
        return path.name
    if path.suffix.lower() in _COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    return path.stem


def read_set(path: Path, config: ManifestConfig) -> DataDir:
    """Read a manifest or a folder of recordings, as `asrpipe data import` does."""
    return imported(path, config)
