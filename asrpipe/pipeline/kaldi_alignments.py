"""Stage 3 with `align.kaldi_dir`: the HMMs and alignments of a user's Kaldi system."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.features.extract import original_id
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.int_vectors import read_int_vectors
from asrpipe.kaldi.tables import read_table
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import UNITS_FILE, Units
from asrpipe.pipeline.alignments_task import KALDI_ALIGNMENTS, Alignments
from asrpipe.training.job import SETS
from asrpipe.workflow.record import Inputs, hash_of_files
from asrpipe.workflow.task import Context


@dataclass
class KaldiAlignments(Alignments):
    """The HMMs and alignments of a Kaldi system, checked against our features."""

    source: Path
    graph: Path | None  # a ready HCLG, which may supply the phones' names and the lexicon

    def _archives(self) -> list[Path]:
        folders = [self.source, *filter(None, [self.config.kaldi_dev_dir])]
        return [path for folder in folders for path in sorted(folder.glob("ali.*.gz"))]

    def check(self, context: Context) -> None:
        if not (self.source / "final.mdl").is_file():
            raise InputError(f"align.kaldi_dir: {self.source} has no final.mdl. Name a folder such as exp/tri3_ali.")
        for key, folder in (("kaldi_dir", self.source), ("kaldi_dev_dir", self.config.kaldi_dev_dir)):
            if folder and not any(folder.glob("ali.*.gz")):
                raise InputError(f"align.{key}: {folder} has no ali.*.gz. Name a folder such as exp/tri3_ali.")

    def check_ahead(self, pending: Collection[Path], context: Context) -> None:
        self._check_dev_alignments(pending)

    def check_inputs(self) -> None:
        self._check_dev_alignments(pending=())

    def _check_dev_alignments(self, pending: Collection[Path]) -> None:
        dev_data = self.units.data["dev"]
        if not self.config.kaldi_dev_dir or dev_data.missing_download:
            return
        dev = dev_data.transcripts(pending)
        if not any(key in dev for archive in reversed(self._archives()) for key, _ in read_int_vectors(archive)):
            raise InputError(
                f"align.kaldi_dev_dir: {len(dev)} of {len(dev)} dev utterances have no alignment in "
                f"{self.config.kaldi_dev_dir}. Name the folder with the alignments of data.dev, or leave the key out."
            )

    def _own_inputs(self) -> Inputs:
        model_files = [self.source / name for name in ("final.mdl", "tree", "phones.txt", "frame_subsampling_factor")]
        if self.graph:
            model_files += [self.graph / name for name in ("phones.txt", "words.txt", ALIGN_LEXICON)]
        return {
            "Kaldi's model": hash_of_files(*filter(Path.exists, model_files)),
            KALDI_ALIGNMENTS: hash_of_files(*self._archives()),
            "align": self.config.model_dump(include={"length_tolerance", "max_skipped"}),
            "index": INDEX_VERSION,
        }

    def inputs(self) -> Inputs:
        return self._own_inputs() | {
            "frames": hash_of_files(*(folder / "utt2num_frames" for folder in self.features.values())),
            "units and lexicon": hash_of_files(self.units.path / UNITS_FILE),
        }

    def foresee(self, pending: Collection[Path]) -> Hmms | None:
        from asrpipe.alignment.from_kaldi import read_hmms

        units = self.units.foresee(pending)
        return read_hmms(self.source, self.graph, units) if units else None

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.alignment.from_kaldi import checked_alignments, read_hmms, with_alignment_subsampling

        frames = {name: self._original_frames(name) for name in SETS}
        archives = self._archives()
        hmms = read_hmms(self.source, self.graph, Units.load(self.units.path))
        hmms = with_alignment_subsampling(hmms, self.source, archives, frames["train"])
        tolerance = self.config.length_tolerance
        self._write(folder, hmms, {name: checked_alignments(hmms, archives, frames[name], tolerance) for name in SETS})

    def _original_frames(self, set_name: str) -> dict[str, int]:
        """The length of each utterance, leaving out the speed-perturbed copies."""
        text = read_table(self.texts[set_name])
        frames = read_table(self.features[set_name] / "utt2num_frames")
        return {key: int(count) for key, count in frames.items() if original_id(key, text) == key}
