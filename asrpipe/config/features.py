from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from asrpipe.config.section import OneOrMany, Section

AUDIO = "audio"
WAVEFORM = {"type": "waveform", "sample_frequency": 16000, "frame_shift": 1 / 16, "cmvn": "none"}


def _stream(name: str) -> str:
    if name != AUDIO and ("/" in name or not name.endswith(".scp") or name in ("wav.scp", "cmvn.scp")):
        raise ValueError(f"expected '{AUDIO}', or the name of a table in each data directory, such as feats.scp")
    return name


Stream = Annotated[str, AfterValidator(_stream)]


class ExtractionConfig(Section):
    """The options of compute-fbank-feats and compute-mfcc-feats, with Kaldi's names and defaults."""

    type: Literal["fbank", "mfcc", "waveform"] = "fbank"
    """Log mel filterbank, or cepstra. A pretrained encoder sets `waveform`, and then only `speeds` applies."""
    sample_frequency: Annotated[int, Field(ge=1000)] = 16000
    """Audio at another rate is resampled to this one. In an experiment, the default is at most the training files'."""
    frame_length: PositiveFloat = 25.0
    """In milliseconds."""
    frame_shift: PositiveFloat = 10.0
    """In milliseconds."""
    dither: NonNegativeFloat = 1.0
    """The deviation of added noise, in 16-bit steps. It is seeded by the utterance id, so runs repeat."""
    preemphasis_coefficient: Annotated[float, Field(ge=0, le=1)] = 0.97
    """0 turns pre-emphasis off."""
    remove_dc_offset: bool = True
    """Subtract each frame's mean."""
    window_type: Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman"] = "povey"
    """The window function."""
    blackman_coeff: float = 0.42
    """For the Blackman window."""
    round_to_power_of_two: bool = True
    """Pad each frame to a power of two for the FFT."""
    snip_edges: bool = True
    """Keep only frames that fit whole. If false, the audio is mirrored at its ends."""
    num_mel_bins: Annotated[int, Field(ge=3)] = 23
    """The number of triangular filters."""
    low_freq: NonNegativeFloat = 20.0
    """The lower edge of the filters, in Hz."""
    high_freq: float = 0.0
    """The upper edge; if 0 or less, an offset from the Nyquist frequency."""
    use_energy: bool | None = None
    """Put log energy in column 0. By default, yes for MFCC and no for fbank."""
    energy_floor: NonNegativeFloat = 0.0
    """A floor on that energy."""
    raw_energy: bool = True
    """Take the energy before pre-emphasis and the window."""
    htk_compat: bool = False
    """Put energy or C0 last, as HTK does."""
    use_log_fbank: bool = True
    """For fbank: take the logarithm."""
    use_power: bool = True
    """For fbank: filter the power, not the magnitude."""
    num_ceps: PositiveInt = 13
    """For MFCC: the number of cepstra, C0 included."""
    cepstral_lifter: NonNegativeFloat = 22.0
    """For MFCC: 0 turns liftering off."""
    compress: bool = False
    """Store one byte a value, in Kaldi's compressed form."""

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.low_freq < self.top_frequency <= self.sample_frequency / 2:
            raise ValueError("low_freq must lie below high_freq, and high_freq at most at half of sample_frequency")
        if self.type == "mfcc" and self.num_ceps > self.num_mel_bins:
            raise ValueError(f"num_ceps ({self.num_ceps}) must not exceed num_mel_bins ({self.num_mel_bins})")
        if self.type == "waveform" and self.window_shift != 1:
            raise ValueError("the type waveform is for pretrained encoders, which set it. Use fbank or mfcc")
        if self.window_size < 2 or self.window_shift < 1:
            raise ValueError("frame_length and frame_shift are too short; they are in milliseconds")
        return self

    @property
    def top_frequency(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @property
    def window_size(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def window_shift(self) -> int:
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def rows_per_frame(self) -> int:
        """Sizes in the config count 10 ms of a waveform as one frame."""
        return self.sample_frequency // 100 if self.type == "waveform" else 1

    @property
    def with_energy(self) -> bool:
        return self.type == "mfcc" if self.use_energy is None else self.use_energy

    @property
    def dim(self) -> int:
        if self.type == "waveform":
            return 1
        return self.num_ceps if self.type == "mfcc" else self.num_mel_bins + self.with_energy


class StoredFeaturesConfig(ExtractionConfig):
    streams: Annotated[list[Stream], OneOrMany, Field(min_length=1)] = [AUDIO]
    """What is joined, frame by frame: `audio` for our features, and scp files of the data directories. Where the
    training set has no `wav.scp`, the default is `feats.scp`."""


class FeaturesConfig(StoredFeaturesConfig):
    speeds: Annotated[list[Annotated[float, Field(ge=0.5, le=2)]], OneOrMany, Field(min_length=1)] = [1.0]
    """Speed perturbation: the training set is stored, and seen in each epoch, once at each speed."""
    cmvn: Literal["speaker", "utterance", "global", "none"] = "speaker"
    """Whose mean is subtracted, as features are loaded. `global` is the training set's."""
    norm_vars: bool = True
    """Also scale to unit variance."""
    deltas: Annotated[int, Field(ge=0, le=3)] = 0
    """The order of the deltas that are appended after CMVN."""
    splice: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    """The frames to the left and right that are then joined to each frame, as by splice-feats."""

    @property
    def stored(self) -> StoredFeaturesConfig:
        return StoredFeaturesConfig(**self.model_dump(include=set(StoredFeaturesConfig.model_fields)))

    def input_dim(self, stored_dim: int) -> int:
        return stored_dim * (self.deltas + 1) * (sum(self.splice) + 1)
