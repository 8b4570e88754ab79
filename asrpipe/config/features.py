"""The `features` section: how features are computed, stored, and transformed as they are loaded."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    model_validator,
)

from asrpipe.config.section import OneOrMany, Section, is_bare_name

AUDIO = "audio"  # the stream of features that asrpipe computes itself
# The settings for a pretrained encoder. A shift of 1/16 ms makes each sample a row.
WAVEFORM = {"type": "waveform", "sample_frequency": 16000, "frame_shift": 1 / 16, "cmvn": "none"}
INT16_FULL_SCALE = 32768  # inside asrpipe, as in Kaldi, samples are floats on the 16-bit scale
MAX_FRAME_SAMPLES = 16384
MAX_OVERLAP = 100  # the most frames that one sample may lie in
MAX_MEL_BINS = 1024


def _check_stream(name: str) -> str:
    is_feature_table = name.endswith(".scp") and is_bare_name(name) and name not in ("wav.scp", "cmvn.scp")
    if name != AUDIO and not is_feature_table:
        raise ValueError(f"expected '{AUDIO}', or the name of a table in each data directory, such as feats.scp")
    return name


Stream = Annotated[str, AfterValidator(_check_stream)]
Speed = Annotated[float, Field(ge=0.5, le=2)]
Milliseconds = Annotated[float, Field(gt=0, le=1000)]
ContextFrames = Annotated[int, Field(ge=0, le=100)]


class ExtractionConfig(Section):
    """The options of compute-fbank-feats and compute-mfcc-feats, with Kaldi's names and defaults."""

    type: Literal["fbank", "mfcc", "waveform"] = "fbank"
    """Log mel filterbank energies, or cepstra. A pretrained encoder sets `waveform`, and then only `speeds` applies."""
    sample_frequency: Annotated[int, Field(ge=1000, le=384_000)] = 16000
    """Audio at another rate is resampled to this one. In an experiment, the default is lowered to the rate of the
    training files if theirs is lower."""
    frame_length: Milliseconds = 25.0
    """The length of a frame, in milliseconds. A frame has at most 16,384 samples, and spans at most 100 shifts."""
    frame_shift: Milliseconds = 10.0
    """The time from the start of one frame to the start of the next, in milliseconds."""
    dither: Annotated[float, Field(ge=0, le=32768)] = 1.0
    """The standard deviation of added noise, in 16-bit steps. It is seeded by the utterance id, so runs repeat."""
    preemphasis_coefficient: Annotated[float, Field(ge=0, le=1)] = 0.97
    """The coefficient of the pre-emphasis filter. 0 turns pre-emphasis off."""
    remove_dc_offset: bool = True
    """Subtract each frame's mean."""
    window_type: Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman"] = "povey"
    """The window function."""
    blackman_coeff: Annotated[float, Field(ge=0, le=1)] = 0.42
    """The constant coefficient of the Blackman window."""
    round_to_power_of_two: bool = True
    """Pad each frame to a power of two for the FFT."""
    snip_edges: bool = True
    """Keep only frames that fit whole. If false, the audio is mirrored at its ends."""
    num_mel_bins: Annotated[int, Field(ge=3, le=MAX_MEL_BINS)] = 23
    """The number of triangular filters."""
    low_freq: NonNegativeFloat = 20.0
    """The lower edge of the filters, in Hz."""
    high_freq: float = 0.0
    """The upper edge of the filters, in Hz. A value of 0 or less is an offset from the Nyquist frequency."""
    use_energy: bool | None = None
    """Put the log energy in column 0. By default this is on for MFCC and off for fbank."""
    energy_floor: Annotated[float, Field(ge=0, le=1e15)] = 0.0
    """A floor on the energy that `use_energy` adds."""
    raw_energy: bool = True
    """Take the energy before pre-emphasis and the window."""
    htk_compat: bool = False
    """Put energy or C0 last, as HTK does."""
    use_log_fbank: bool = True
    """Take the logarithm of fbank features."""
    use_power: bool = True
    """Compute fbank features from the power spectrum, not from the magnitude."""
    num_ceps: Annotated[int, Field(ge=1, le=MAX_MEL_BINS)] = 13
    """The number of cepstra in MFCC features, C0 included."""
    cepstral_lifter: Annotated[float, Field(ge=0, le=10_000)] = 22.0
    """The liftering coefficient of MFCC features. 0 turns liftering off."""
    compress: bool = False
    """Store each value in one byte, in Kaldi's compressed form."""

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
        if self.window_size > MAX_FRAME_SAMPLES:
            raise ValueError(f"a frame has at most {MAX_FRAME_SAMPLES} samples; lower frame_length or sample_frequency")
        if self.type != "waveform" and self.window_size > MAX_OVERLAP * self.window_shift:
            raise ValueError(f"frame_length is at most {MAX_OVERLAP} times frame_shift; both are in milliseconds")
        if 0 < self.cepstral_lifter < 1:
            raise ValueError("cepstral_lifter is 0, which turns liftering off, or at least 1")
        return self

    @property
    def top_frequency(self) -> float:
        """The upper edge of the filters, in Hz."""
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq

    @property
    def window_size(self) -> int:
        """The length of a frame, in samples."""
        return int(self.sample_frequency * 0.001 * self.frame_length)

    @property
    def window_shift(self) -> int:
        """The frame shift, in samples."""
        return int(self.sample_frequency * 0.001 * self.frame_shift)

    @property
    def rows_per_frame(self) -> int:
        """The stored rows that sizes in the config count as one frame. For a waveform, that is 10 ms of samples."""
        return self.sample_frequency // 100 if self.type == "waveform" else 1

    @property
    def with_energy(self) -> bool:
        """The value of `use_energy`, or its default for this type of features."""
        return self.type == "mfcc" if self.use_energy is None else self.use_energy

    @property
    def dim(self) -> int:
        """The number of columns that extraction gives."""
        if self.type == "waveform":
            return 1
        if self.type == "mfcc":
            return self.num_ceps  # the energy takes the place of C0
        return self.num_mel_bins + 1 if self.with_energy else self.num_mel_bins


class StoredFeaturesConfig(ExtractionConfig):
    """The part of the `features` section that decides what is stored for an utterance."""

    streams: Annotated[list[Stream], OneOrMany, Field(min_length=1)] = [AUDIO]
    """The features that are joined frame by frame. `audio` means those that asrpipe computes, and any other entry is an
    scp file in each data directory. If the training set has no `wav.scp`, the default is `feats.scp`. An scp file
    may also hold `ivector_online`'s i-vectors, or a vector for each speaker or utterance."""


class FeaturesConfig(StoredFeaturesConfig):
    """The whole `features` section, which adds speed perturbation and the transforms applied on loading."""

    speeds: Annotated[list[Speed], OneOrMany, Field(min_length=1, max_length=20)] = [1.0]
    """The factors of speed perturbation. The training set is stored, and seen in each epoch, once at each speed."""
    cmvn: Literal["speaker", "utterance", "global", "none"] = "speaker"
    """Which mean is subtracted as features are loaded. `global` is the mean of the training set."""
    norm_vars: bool = True
    """Also scale to unit variance."""
    deltas: Annotated[int, Field(ge=0, le=3)] = 0
    """The order of the deltas that are appended after CMVN."""
    splice: tuple[ContextFrames, ContextFrames] = (0, 0)
    """The number of frames to the left and right that are joined to each frame after the deltas, as by splice-feats."""

    @property
    def stored(self) -> StoredFeaturesConfig:
        return StoredFeaturesConfig(**self.model_dump(include=set(StoredFeaturesConfig.model_fields)))

    @property
    def are_log_mel_energies(self) -> bool:
        """Whether nothing else is stored, so that the features of two sounds can be added up."""
        is_plain = self.streams == [AUDIO] and not self.with_energy
        return is_plain and self.type == "fbank" and self.use_log_fbank and self.use_power

    @property
    def is_log_filterbank(self) -> bool:
        """Whether the network's input is nothing but the log energies of mel bins."""
        is_plain = self.streams == [AUDIO] and self.input_dim(self.dim) == self.num_mel_bins
        return is_plain and self.type == "fbank" and self.use_log_fbank

    def input_dim(self, stored_dim: int) -> int:
        """Return the number of columns that the network sees, after deltas and splicing."""
        spliced_frames = sum(self.splice) + 1
        return stored_dim * (self.deltas + 1) * spliced_frames
