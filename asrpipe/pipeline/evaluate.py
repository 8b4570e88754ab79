"""Stage 5: a checkpoint's scores for one set, as an ark for each head."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.align import PriorsConfig
from asrpipe.errors import InputError
from asrpipe.features.store import stored_keys, stored_options
from asrpipe.files import join_files, link_or_copy, read_json, write_json
from asrpipe.kaldi.ark import MatrixTable, scan_ark, write_matrix, write_scp
from asrpipe.lang.units import Units
from asrpipe.pipeline.executor import Part
from asrpipe.pipeline.record import Inputs, changes, content, inputs_of, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import Progress


@dataclass
class Evaluate(Task):
    stage = "evaluate"

    checkpoint: Path
    features: Path
    device: str
    batch_frames: int
    priors: PriorsConfig | None  # if a head is frame-level

    def check(self) -> None:
        if self.priors and self.priors.counts and not self.priors.counts.is_file():
            raise InputError(f"priors.counts: there is no file {self.priors.counts}. Correct the path.")

    def inputs(self) -> Inputs:
        inputs: Inputs = {"checkpoint": content(self.checkpoint), "features": summarised(inputs_of(self.features))}
        if priors := self.priors:
            inputs["priors"] = {"scale": priors.scale, "counts": priors.counts and content(priors.counts)}
        return inputs

    def build(self, folder: Path, context: Context) -> None:
        count = context.executor.count_shards(self.stage, len(stored_keys(self.features)))
        batching = {"batch_frames": self.batch_frames, "device": self.device}  # they decide what a shard holds
        shards = self.in_shards(context, self.inputs() | batching, count, self._score)
        for file in shards[0].glob("[!.]*"):
            if file.suffix != ".ark":
                link_or_copy(file, folder / file.name)
                continue
            join_files([shard / file.name for shard in shards], ark := folder / file.name)
            write_scp(ark.with_suffix(".scp"), {key: location for key, location, _ in scan_ark(ark)})

    def _score(self, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.training.inference import TrainedModel

        trained = TrainedModel(self.checkpoint, self.device, self.priors)
        config, classes = trained.card.config, trained.card.main_classes
        if changed := changes(config.features.stored.model_dump(), stored_options(self.features).model_dump()):
            raise InputError(
                f"{self.features} is not what {self.checkpoint} was trained on: {', '.join(changed.values())}. "
                "Set the features back and run from --stage 1, or train again."
            )
        stem = f"logits_{self.path.name}_ep{trained.epoch:03d}"
        arks = {head: folder / f"{stem}_{head}.ark" for head in config.model.heads}
        store = trained.open_store(self.features)
        groups = part.share(trained.groups(store, self.batch_frames))
        size = sum(len(group.utterances) for group in groups)
        with ExitStack() as stack, Progress("evaluate", size, "utt") as progress:
            files = {head: stack.enter_context(open(path, "wb")) for head, path in arks.items()}
            for key, scores in trained.scores(store, groups):
                for head, matrix in scores.items():
                    write_matrix(files[head], key, matrix)
                progress.advance()
        classes.save(folder)
        kind = "log_probabilities" if isinstance(classes, Units) else "log_likelihoods"
        scps = {head: f"{stem}_{head}.scp" for head in arks}
        write_json(
            folder / "scores.json",
            {"kind": kind, "frame_shift": trained.frame_shift, "scp": scps, "step": trained.step},
        )


def main_scores(folder: Path) -> MatrixTable:
    """The first head's."""
    return MatrixTable(folder / next(iter(read_json(folder / "scores.json")["scp"].values())))
