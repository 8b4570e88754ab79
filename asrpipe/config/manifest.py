"""The keys that say how a manifest is read. They are in the `data` section, and are flags of `asrpipe data import`."""

from typing import Annotated, Literal

from asrpipe.config.section import AbsolutePath, OneOrMany, Section, Text


class ManifestConfig(Section):
    """What a manifest cannot say for itself. A key has no effect on a set whose format has no use for it."""

    audio_column: Text | None = None
    """The heading of a manifest's column of sound files, if neither the heading nor the content tells."""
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
    """The unit of the start and end times in a manifest's columns, if the manifest does not tell."""
    tiers: Annotated[list[Text], OneOrMany] = []
    """The tiers of TextGrid and ELAN files that hold the transcripts, if there are several. A `*` matches any text."""
    audio_dir: AbsolutePath | None = None
    """The folder in which a manifest's sound files are. Without it, they are looked for beside the manifest."""
    skip_missing: bool = False
    """Leave out a manifest's utterances whose sound file is not there, with a warning."""
