"""Stage 5: a checkpoint's log-posteriors for one set, as an ark for each head."""

from dataclasses import dataclass
from pathlib import Path

from asrpipe.data.dataset import Dataset
from asrpipe.errors import InputError
from asrpipe.features.store import FeatureStore, stored_options
from asrpipe.files import read_json, write_json
from asrpipe.kaldi.ark import MatrixTable, scan_ark, write_scp
from asrpipe.kaldi.tables import write_symbols
from asrpipe.pipeline.record import Inputs, changes, content, inputs_of, summarised
from asrpipe.pipeline.task import Context, Task


@dataclass
class Evaluate(Task):
    stage = "evaluate"

    checkpoint: Path
    features: Path
    device: str
    batch_frames: int

    def inputs(self) -> Inputs:
        return {"checkpoint": content(self.checkpoint), "features": summarised(inputs_of(self.features))}

    def build(self, folder: Path, context: Context) -> None:
        from asrpipe.training.checkpoint import ModelCard, read_checkpoint
        from asrpipe.training.devices import open_device
        from asrpipe.training.inference import write_log_probs
        from asrpipe.training.ranks import Ranks

        checkpoint = read_checkpoint(self.checkpoint)
        card = ModelCard.of(checkpoint)
        features = card.config.features
        if changed := changes(features.extraction.model_dump(), stored_options(self.features).model_dump()):
            raise InputError(
                f"{self.features} is not what {self.checkpoint} was trained on: {', '.join(changed.values())}. "
                "Set the features back and run from --stage 1, or train again."
            )
        device = open_device(self.device, Ranks())
        model = card.new_model()
        model.load_state_dict(checkpoint["model"])
        stem = f"logits_{self.path.name}_ep{checkpoint['epoch']:03d}"
        arks = {head: folder / f"{stem}_{head}.ark" for head in card.config.model.heads}
        dataset = Dataset(FeatureStore(self.features, features, card.feature_stats))
        write_log_probs(model.to(device.torch), dataset, self.batch_frames, device, arks)
        for ark in arks.values():
            write_scp(ark.with_suffix(".scp"), {key: location for key, location, _ in scan_ark(ark)})
        card.units.save(folder)
        write_symbols(folder / "units.txt", card.units.symbols)
        about = {"kind": "log_probabilities", "frame_shift": features.frame_shift * model.encoder.subsampling / 1000}
        about |= {"scp": {head: f"{stem}_{head}.scp" for head in arks}, "step": checkpoint["step"]}
        write_json(folder / "scores.json", about)


def main_scores(folder: Path) -> MatrixTable:
    """The first head's."""
    return MatrixTable(folder / next(iter(read_json(folder / "scores.json")["scp"].values())))
