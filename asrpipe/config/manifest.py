"""The keys that say how a manifest is read. They are in the `data` section, and are flags of `asrpipe data import`."""

from typing import Annotated, Literal

from asrpipe.config.section import AbsolutePath, OneOrMany, Section, Text


class ManifestConfig(Section):
    """What a manifest cannot say for itself. A key has no effect on a set whose format has no use for it."""

    audio_column: Text | None = None
    """The heading of a manifest's column of sound files, if it cannot be told by its heading or its content."""
    text_column: Text | None = None
    """The heading of a manifest's column of transcripts, if it is not a usual one."""
    speaker_column: Text | None = None
    """The heading of a manifest's column of speakers, if it is not a usual one."""
    id_column: Text | None = None
    """The heading of a manifest's column of utterance ids, if it is not a usual one."""
    start_column: Text | None = None
    """The heading of a manifest's column of start times, if it is not a usual one."""
    end_column: Text | None = None
    """The heading of a manifest's column of end times, if it is not a usual one."""
    time_unit: Literal["seconds", "milliseconds", "samples"] | None = None
    """The unit of the times in a manifest's columns, unless their headings name one."""
    tiers: Annotated[list[Text], OneOrMany] = []
    """The tiers of TextGrid and ELAN files that hold the transcripts, if there are several. A `*` matches any text."""
    audio_dir: AbsolutePath | None = None
    """The folder in which a manifest's sound files are, if they are not beside it."""
    skip_missing: bool = False
    """Leave out a manifest's utterances whose sound file is not there, with a warning."""

    @property
    def serves_several_sets(self) -> bool:
        """Whether a heading that a key names may be meant for another manifest than the one at hand."""
        return True

    def spell(self, key: str, value: str = "") -> str:
        """How the user sets one of these keys, for a message. A switch has no value."""
        return f"data.{key}={value or 'true'}"


class ManifestFlags(ManifestConfig):
    """The same keys as the flags of `asrpipe data import`."""

    @property
    def serves_several_sets(self) -> bool:
        return False

    def spell(self, key: str, value: str = "") -> str:
        return f"--{key.replace('_', '-')} {value}".rstrip()
