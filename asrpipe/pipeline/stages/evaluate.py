"""Stage 5: a checkpoint's scores for one set, as an ark for each head."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from asrpipe.config.experiment import Config
from asrpipe.data.batching import BatchMaker
from asrpipe.data.dataset import Dataset
from asrpipe.decoding.search_weights import save_search_weights
from asrpipe.errors import InputError
from asrpipe.features.store import stored_keys
from asrpipe.files import join_files, link_or_copy, read_json, write_json
from asrpipe.kaldi.ark import MatrixTable, scan_ark, write_matrix, write_scp
from asrpipe.lang.units import Units
from asrpipe.pipeline.plan import Plan, PlannedModel
from asrpipe.pipeline.stages.features import add_features
from asrpipe.progress import Progress
from asrpipe.workflow.executor import Part
from asrpipe.workflow.record import Inputs, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Task

SCORES_INFO = "scores.json"


@dataclass
class Evaluate(Task):
    """The forward pass over one set: each head's scores, with the classes that their columns stand for."""

    stage = "evaluate"

    model: PlannedModel
    features: Path
    device: str
    batch_frames: int

    def reads(self) -> list[Path]:
        return [self.model.checkpoint, self.features]

    def check(self, context: Context) -> None:
        priors = self.model.priors
        if priors and priors.counts and not priors.counts.is_file():
            raise InputError(f"priors.counts: there is no file {priors.counts}. Correct the path.")

    def inputs(self) -> Inputs:
        inputs: Inputs = {
            "checkpoint": hash_of_files(self.model.checkpoint),
            "features": hash_of(inputs_of(self.features)),
        }
        if priors := self.model.priors:
            inputs["priors"] = {"scale": priors.scale, "counts": priors.counts and hash_of_files(priors.counts)}
        return inputs

    def build(self, folder: Path, context: Context) -> None:
        count = context.executor.count_shards(self.stage, len(stored_keys(self.features)))
        batching = {"batch_frames": self.batch_frames, "device": self.device}  # they decide what a shard holds
        shards = self.in_shards(context, self.inputs() | batching, count, self._score)
        for file in shards[0].glob("[!.]*"):
            target = folder / file.name
            if file.suffix == ".ark":
                join_files([shard / file.name for shard in shards], target)
                write_scp(target.with_suffix(".scp"), {key: location for key, location, _ in scan_ark(target)})
            else:  # every shard has the same description
                link_or_copy(file, target)

    def _score(self, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.inference.loading import load_model

        model = load_model(self.model.checkpoint)
        system = model.system(self.device, self.model.trust_model).with_priors(self.model.priors)
        store = system.open_store(self.features)
        groups = part.share(system.scorer.plan_batches(store, self.batch_frames))
        stem = f"logits_{self.path.name}_ep{model.epoch:03d}"
        heads = system.scorer.shape.heads
        utterances = sum(len(group.utterances) for group in groups)
        with ExitStack() as stack, Progress("evaluate", utterances, "utt") as progress:
            arks = {head: stack.enter_context(open(folder / f"{stem}_{head}.ark", "wb")) for head in heads}
            for index, scores in system.scores(map(BatchMaker(Dataset(store)).make, groups)):
                for head, matrix in scores.items():
                    write_matrix(arks[head], store.keys[index], matrix)
                progress.advance()
        classes = system.card.main_classes
        classes.save(folder)
        for head in heads[1:]:
            save_search_weights(folder, head, system.scorer.search_weights(head))
        kind = "log_probabilities" if isinstance(classes, Units) else "log_likelihoods"
        info = {
            "kind": "samples" if system.config.is_published_whisper else kind,
            "frame_shift": system.frame_shift,
            "scp": {head: f"{stem}_{head}.scp" for head in heads},
            "step": model.step,
        }
        write_json(folder / SCORES_INFO, info)


def stored_scores(folder: Path, head: str | None = None) -> MatrixTable:
    """A head's scores, by default the main one's, in an output of this stage."""
    tables = read_json(folder / SCORES_INFO)["scp"]
    head = head or next(iter(tables))
    if head not in tables:
        raise InputError(f"{folder} has no scores of the head {head}. Use a model that has it, or another decoder.")
    return MatrixTable(folder / tables[head])


def evaluation_batch_frames(config: Config) -> int:
    """The frames that one device held at a time in training."""
    ranks = config.train.processes * config.executor.training_nodes
    return config.train.batch_frames // (config.train.micro_batches * ranks)


def add_tasks(plan: Plan) -> None:
    config = plan.config
    batch_frames = evaluation_batch_frames(config)
    for origin in plan.evaluated_sets:
        features = add_features(plan, origin).path
        plan.tasks.add(Evaluate(plan.folder.logits(origin.name), plan.model, features, config.device, batch_frames))
