"""Stage 3: HMMs and alignments, from a user's Kaldi system or from a flat start."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from asrpipe.config.align import AlignConfig
from asrpipe.config.features import FeaturesConfig
from asrpipe.data.labels import NO_LABEL, write_strings
from asrpipe.errors import InputError
from asrpipe.features.extract import original_id
from asrpipe.features.store import FeatureStore, global_stats, stored_options
from asrpipe.files import read_lines, write_text
from asrpipe.kaldi.graph_dir import ALIGN_LEXICON
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.int_vectors import read_int_vectors, write_int_vector
from asrpipe.kaldi.tables import read_table, write_symbols, write_table
from asrpipe.lang.classes import aligned_classes, folded_phones
from asrpipe.lang.hmms import Hmms
from asrpipe.lang.units import Units
from asrpipe.pipeline.executor import Part
from asrpipe.pipeline.record import Inputs, content, inputs_of, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import Progress, log

SETS = ("train", "dev")
Outcomes = Iterable[tuple[str, np.ndarray | Exception]]


@dataclass
class _Alignments(Task):
    stage = "align"
    shared = True

    config: AlignConfig
    units: Path
    features: dict[str, Path]  # by set
    texts: dict[str, Path]

    def needs(self) -> list[Path]:
        return [self.units, *self.features.values(), *self.texts.values()]

    def _write(self, folder: Path, hmms: Hmms, outcomes: dict[str, Outcomes]) -> None:
        from asrpipe.alignment.archive import ABSENT, describe_failures, write_alignments

        for name, alignments in outcomes.items():
            total = sum(1 for _ in read_lines(self.texts[name]))
            written = write_alignments(folder, name, alignments, total, len(hmms.model.pdfs))
            problem = f"{written.failures} of {total} {name} utterances have no usable alignment"
            never_aligned = name == "dev" and list(written.failed) == [ABSENT] and not self.config.kaldi_dev_dir
            too_many = written.failures > self.config.max_skipped * total and name == "train"
            if too_many or not (written.aligned or never_aligned):
                raise InputError(
                    f"{problem}: {describe_failures(written.failed)}. Mend that, or raise align.max_skipped, "
                    f"which is {self.config.max_skipped:g}."
                )
            if not written.aligned:
                log.info("  the dev set has no alignments, so it is validated by decoding")
            elif written.failures:
                log.warning("%s: %s", problem, describe_failures(written.failed))
            if name == "train":
                replace(hmms, counts=written.counts).save(folder)
                counts = np.bincount(hmms.model.pdfs, written.counts).astype(int)
                write_text(folder / "pdf_counts.txt", f"[ {' '.join(map(str, counts))} ]\n")
                log.info("  %d utterances, %d frames, %d pdfs", written.aligned, counts.sum(), len(counts))


@dataclass
class KaldiAlignments(_Alignments):
    source: Path
    graph: Path | None

    def _files(self) -> list[Path]:
        folders = [self.source, *filter(None, [self.config.kaldi_dev_dir])]
        return [path for folder in folders for path in sorted(folder.glob("ali.*.gz"))]

    def check(self) -> None:
        if not (self.source / "final.mdl").is_file():
            raise InputError(f"align.kaldi_dir: {self.source} has no final.mdl. Name a folder such as exp/tri3_ali.")
        for key in ("kaldi_dir", "kaldi_dev_dir"):
            if (folder := getattr(self.config, key)) and not any(folder.glob("ali.*.gz")):
                raise InputError(f"align.{key}: {folder} has no ali.*.gz. Name a folder such as exp/tri3_ali.")

    def inputs(self) -> Inputs:
        system = [self.source / name for name in ("final.mdl", "tree", "phones.txt", "frame_subsampling_factor")]
        system += [self.graph / name for name in ("phones.txt", "words.txt", ALIGN_LEXICON)] if self.graph else []
        return {
            "Kaldi's model": content(*filter(Path.exists, system)),
            "Kaldi's alignments": content(*self._files()),
            "frames": content(*(folder / "utt2num_frames" for folder in self.features.values())),
            "units and lexicon": content(self.units / "units.json"),
            "align": self.config.model_dump(include={"length_tolerance", "max_skipped"}),
            "index": INDEX_VERSION,
        }

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.alignment.from_kaldi import at_their_rate, checked_alignments, read_hmms

        frames, files, tolerance = (
            {name: self._frames(name) for name in SETS},
            self._files(),
            self.config.length_tolerance,
        )
        hmms = read_hmms(self.source, self.graph, Units.load(self.units))
        hmms = at_their_rate(hmms, self.source, files, frames["train"])
        self._write(folder, hmms, {name: checked_alignments(hmms, files, frames[name], tolerance) for name in SETS})

    def _frames(self, name: str) -> dict[str, int]:
        text, frames = read_table(self.texts[name]), read_table(self.features[name] / "utt2num_frames")
        return {key: int(count) for key, count in frames.items() if original_id(key, text) == key}


class FlatStart(_Alignments):
    def inputs(self) -> Inputs:
        return {
            "features": summarised([inputs_of(folder) for folder in self.features.values()]),
            "text": content(*self.texts.values()),
            "units and lexicon": content(self.units / "units.json"),
            "align": self.config.model_dump(include={"pdfs", "rounds", "hours", "max_skipped"}),
            "index": INDEX_VERSION,
        }

    def build(self, folder: Path, context: Context) -> None:
        inputs = self.inputs()
        del inputs["align"]["max_skipped"]  # raising it must not cost the finished shards
        [model] = self.in_shards(context, inputs, 1, self._estimate)
        outcomes, hmms = dict[str, Outcomes](), Hmms.load(model)
        for name in SETS:
            count = context.executor.count_shards(self.stage, sum(1 for _ in read_lines(self.texts[name])))
            shards = self.in_shards(
                context,
                inputs | {"set": name, "model": content(*sorted(model.iterdir()))},
                count,
                partial(self._align, model, name),
            )
            outcomes[name] = (outcome for shard in shards for outcome in _outcomes(shard))
        self._write(folder, hmms, outcomes)
        write_text(folder / "final.mdl", hmms.model.as_text())
        write_text(folder / "tree", hmms.require_tree().as_text())
        write_symbols(folder / "phones.txt", list(hmms.phones.values()))

    def _store(self, name: str) -> FeatureStore:
        options = FeaturesConfig(**stored_options(self.features["train"]).model_dump())
        return FeatureStore(self.features[name], options, global_stats(self.features[name]))

    def _estimate(self, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.alignment.flat_start import flat_start

        with threadpool_limits(1):  # the same bits whatever --nj is
            text = read_table(self.texts["train"])
            flat_start(Units.load(self.units), self._store("train"), text, self.config, threads).save(folder)

    def _align(self, model: Path, name: str, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.alignment.flat_start import GaussianAligner

        text, failed = read_table(self.texts[name]), {}
        text = {key: text[key] for key in part.share(list(text))}
        with (
            threadpool_limits(1),
            open(folder / "ali.ark", "wb") as file,
            Progress(f"align {name}", len(text), "utt") as progress,
        ):
            for key, ids in GaussianAligner.load(model).align_set(self._store(name), text, threads):
                if isinstance(ids, Exception):
                    failed[key] = str(ids)
                else:
                    write_int_vector(file, key, ids)
                progress.advance()
        write_table(folder / "failed", failed)


def _outcomes(shard: Path) -> Outcomes:
    yield from read_int_vectors(shard / "ali.ark")
    yield from ((key, ValueError(reason)) for key, reason in read_table(shard / "failed").items())


@dataclass
class PhoneStrings(Task):
    """The alignments' phones, without optional silence, as units and labels for CTC."""

    stage = "align"
    shared = True

    alignments: Path
    config: AlignConfig

    def inputs(self) -> Inputs:
        folding = self.config.model_dump(include={"fold_positions", "fold_stress"})
        return {"alignments": summarised(inputs_of(self.alignments)), "align": folding}

    def build(self, folder: Path, context: Context) -> None:
        hmms = Hmms.load(self.alignments)
        units, names = aligned_classes("phone_string", hmms, self.config), folded_phones(hmms, self.config)
        assert isinstance(units, Units)

        def string(ids: np.ndarray) -> list[int]:
            phones = hmms.model.phones[ids[hmms.model.phone_starts(ids)]].tolist()
            return [units.numbers[names[phone]] for phone in phones if phone != hmms.silence]

        units.save(folder)
        for name in SETS:
            aligned = ((key, string(ids)) for key, ids in read_int_vectors(self.alignments / f"ali.{name}.ark"))
            failed = ((key, [NO_LABEL]) for key in read_table(self.alignments / f"failed.{name}"))
            write_strings(folder / f"labels.{name}", chain(aligned, failed))
