"""The `robustness` section."""

from typing import Annotated

from pydantic import Field

from asrpipe.config.section import AbsolutePath, Name, OneOrMany, Section


class RobustnessConfig(Section):
    """The `robustness` section: transcribing each set file by file, clean, in noise, through 8 kHz and in a room."""

    noise_dirs: Annotated[list[AbsolutePath], OneOrMany] = []
    """Folders of recorded noise, which the model should not have been trained on. Without them, noise is generated."""
    snr: Annotated[float, Field(ge=-50, le=100)] = 10.0
    """How many decibels the noise lies below each utterance."""
    room_dirs: Annotated[list[AbsolutePath], OneOrMany] = []
    """Folders of recorded impulse responses. Without them, rooms are simulated."""
    rt60: Annotated[float, Field(ge=0.05, le=5)] = 0.4
    """The reverberation time of a simulated room, in seconds. Its echoes are as loud as the direct sound."""
    decoders: Annotated[list[Name], OneOrMany] = []
    """The decoders to test. The default is all that give words."""
