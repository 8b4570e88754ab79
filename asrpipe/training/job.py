"""The order that a training process is given."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.decoders import GreedyDecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.errors import InputError
from asrpipe.layout import ExperimentFolder
from asrpipe.plugins.source import PluginCode
from asrpipe.recognition.decoders import SystemDecoder

SETS = ("train", "dev")


@dataclass(frozen=True)
class TrainJob:
    """All that a rank needs to train: the config, and where the earlier stages have left their outputs."""

    config: Config
    units: Path
    alignments: Path | None  # with the HMMs
    labels: dict[str, Path]  # by kind of labels, the folder that has them for both sets
    features: dict[str, Path]  # by set
    texts: dict[str, Path]  # by set
    decoders: dict[str, SystemDecoder]
    code: PluginCode
    augmentation: Path | None = None  # the noises and rooms
    is_last: bool = True  # whether no other training follows it in the run

    @property
    def folder(self) -> ExperimentFolder:
        return ExperimentFolder(self.config.exp_dir)

    @property
    def dev_is_labelled(self) -> bool:
        """False if the alignments are Kaldi's, and there are none for the dev set."""
        return self.alignments is None or (self.alignments / "frames.dev").stat().st_size > 0

    @property
    def must_validate_by_decoding(self) -> bool:
        return not self.dev_is_labelled and not self.config.train.overfit_small_batch

    @property
    def may_report_wer(self) -> bool:
        """Whether validation gives words, as far as the config tells."""
        name = self.config.valid.decoder
        decoder = self.config.decoders[name] if name else GreedyDecoderConfig()
        return self.config.score_kind in decoder.takes and not decoder.gives_phones(self.config.score_kind)

    @property
    def valid_decoder(self) -> SystemDecoder:
        """The decoder that `valid.decoder` names. Otherwise it is greedy, unless dev has no labels to compare with."""
        if self.config.valid.decoder:
            return self.decoders[self.config.valid.decoder]
        with_folder = [decoder for decoder in self.decoders.values() if decoder.folder]
        if with_folder and not self.dev_is_labelled:
            return with_folder[0]
        if self.must_validate_by_decoding:
            raise InputError("the dev set has no alignments, so it is validated by decoding. Add a graph decoder.")
        return SystemDecoder.greedy()
