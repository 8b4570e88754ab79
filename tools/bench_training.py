"""What the trainer adds to an epoch, and what async validation saves.

usage: tools/bench_training.py epoch|validation CONFIG [key=value ...]

`epoch` races a bare loop with the same model, optimizers and batches, held in the device's memory, and with no loading,
augmentation, metrics, logging or skipping. `validation` needs the experiment's final.pt, and a `valid.decoder`.
Stages up to 3 are run if need be; the checkpoints are not touched.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import torch
from benchmarking import race

from asrpipe.config.load import load_config
from asrpipe.devices.ranks import Ranks
from asrpipe.inference.checkpoint import read_checkpoint
from asrpipe.pipeline.execution import run_plan
from asrpipe.pipeline.experiment import plan_experiment
from asrpipe.pipeline.stages import STAGES
from asrpipe.pipeline.stages.train import Train
from asrpipe.training.assembly import open_trainer
from asrpipe.training.trainer import Trainer

EPOCH_ROUNDS, VALIDATION_ROUNDS = 15, 3


@contextmanager
def scratch_trainer(*overrides: str) -> Iterator[Trainer]:
    plan = plan_experiment(load_config(sys.argv[2], [*sys.argv[3:], *overrides]))
    run_plan(plan, last_stage=STAGES.index("align"))
    job = next(task.job for task in plan.tasks.in_order() if isinstance(task, Train))
    with tempfile.TemporaryDirectory() as scratch:
        job = replace(job, config=job.config.model_copy(update={"exp_dir": Path(scratch)}))
        with open_trainer(job, Ranks()) as trainer:
            yield trainer


def bare_loop(trainer: Trainer) -> Callable[[], None]:
    model, device = trainer.model, trainer.device
    updates = list(trainer.updates.load(trainer.updates.plan(1), 1))

    def bare_epoch() -> None:
        for update in updates:
            for _, batch in update.micro_batches:
                with device.autocast():
                    logits = model(batch)
                (model.criterion(logits, batch)[0] / update.targets).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), trainer.config.clip_norm or torch.inf)
            for optimizer in trainer.step.optimizers.optimizers.values():
                vars(optimizer).pop("found_inf", None)
                optimizer.step()
            model.zero_grad()
            device.launch()
        device.wait()

    return bare_epoch


def epoch() -> None:
    with scratch_trainer() as trainer:

        def our_epoch() -> dict[str, float]:
            trainer.state.position = 0
            return trainer.train_epoch()

        warm = our_epoch()
        seconds = race({"bare": bare_loop(trainer), "ours": our_epoch}, EPOCH_ROUNDS)
        audio = warm["audio_per_second"] / warm["ups"] * warm["num_updates"]
    print(f"on {trainer.device}: {warm['num_updates']} updates, {audio / seconds['ours']:.0f}x real time")
    print(
        "bare loop {bare:.2f} s, asrpipe {ours:.2f} s: {:+.1%}".format(seconds["ours"] / seconds["bare"] - 1, **seconds)
    )


def validation() -> None:
    weights = read_checkpoint(load_config(sys.argv[2], sys.argv[3:]).exp_dir / "checkpoints/final.pt")["model"]
    with scratch_trainer("valid.mode=sync") as in_line, scratch_trainer("valid.mode=async") as with_workers:
        for trainer in (in_line, with_workers):
            trainer.model.load_state_dict(weights)
        same = in_line.validate().values == with_workers.validate().values
        seconds = race({"sync": in_line.validate, "async": with_workers.validate}, VALIDATION_ROUNDS)
    print("sync {sync:.2f} s, async {async:.2f} s; the same numbers: {}".format(same, **seconds))


if __name__ == "__main__":
    {"epoch": epoch, "validation": validation}[sys.argv[1]]()
