from pathlib import Path
from typing import Annotated, Literal

from pydantic import NonNegativeInt

from asrpipe.config.section import AbsolutePath, OneOrMany, Section, Text


class CorpusConfig(Section):
    name: Literal["demo", "an4", "librispeech"] | None = None
    """A corpus that asrpipe can prepare. Leave it out for your own data directories."""
    root: AbsolutePath | None = None
    """Where the corpus lies, in its published layout. Without it, the corpus is fetched into `cache_dir`."""
    url: Text | None = None
    """A mirror to download from, in place of the publisher's site."""


class DataConfig(Section):
    train: Text
    """A Kaldi data directory; or, where `corpus.name` is set, a subset name (anything without a `/`)."""
    dev: Text
    """The set for validation, and for choosing the LM weight and word penalty."""
    test: Annotated[list[Text], OneOrMany] = []
    """The sets to report on. A set without `text` is decoded but not scored."""
    channel: NonNegativeInt | None = None
    """Which channel of multi-channel audio to use, from 0. Without it, such audio is refused."""
    allow_pipes: bool = True
    """Run the commands that scp files name, as Kaldi does. If false, they are refused."""


def set_name(source: str) -> str:
    return Path(source).name
