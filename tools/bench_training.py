"""What the trainer adds to an epoch, and what async validation saves.

usage: tools/bench_training.py CONFIG [key=value ...]

The experiment's stages up to 3 are run if need be; its checkpoints are not touched. The bare loop has the same model,
optimizers and batches, held in the device's memory, with no loading, augmentation, metrics, logging or skipping.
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
from asrpipe.pipeline.experiment import run_plan
from asrpipe.pipeline.plan import plan_experiment
from asrpipe.pipeline.task import STAGES
from asrpipe.pipeline.train import Train, train_here
from asrpipe.training.assembly import open_trainer
from asrpipe.training.ranks import Ranks
from asrpipe.training.trainer import Trainer

ROUNDS = 5


@contextmanager
def scratch_trainer(*overrides: str) -> Iterator[Trainer]:
    plan = plan_experiment(load_config(sys.argv[1], [*sys.argv[2:], *overrides]), train_here)
    run_plan(plan, last_stage=STAGES.index("align"))
    job = next(task.job for task in plan.tasks() if isinstance(task, Train))
    with tempfile.TemporaryDirectory() as scratch:
        job = replace(job, config=job.config.model_copy(update={"exp_dir": Path(scratch)}))
        with open_trainer(job, Ranks()) as trainer:
            yield trainer


def bare_loop(trainer: Trainer) -> Callable[[], None]:
    model, device = trainer.model, trainer.device
    updates = list(trainer.updates.load(trainer.updates.plan(1), 1))

    def epoch() -> None:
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

    return epoch


def main() -> None:
    with scratch_trainer() as trainer:

        def our_epoch() -> dict[str, float]:
            trainer.state.position = 0
            return trainer.train_epoch()

        warm = our_epoch()
        seconds = race({"bare": bare_loop(trainer), "ours": our_epoch}, ROUNDS)
        audio = warm["audio_per_second"] / warm["ups"] * warm["num_updates"]
        print(f"on {trainer.device}: {warm['num_updates']} updates, {audio / seconds['ours']:.0f}x real time")
        print("epoch: bare loop {bare:.2f} s, asrpipe {ours:.2f} s".format(**seconds), end=" ")
        print(f"({seconds['ours'] / seconds['bare'] - 1:+.1%})")
        weights = trainer.model.state_dict()
        decoders = trainer.checkpoints.card.config.decoders
    search = "valid.decoder=" + next(name for name, decoder in decoders.items() if decoder.type != "greedy")
    with scratch_trainer(search) as in_line, scratch_trainer(search, "valid.mode=async") as with_workers:
        for each in (in_line, with_workers):
            each.model.load_state_dict(weights)
        same = in_line.validate().values == with_workers.validate().values
        seconds = race({"sync": in_line.validate, "async": with_workers.validate}, ROUNDS)
    print(
        "validation with {}: sync {sync:.2f} s, async {async:.2f} s; same numbers: {}".format(search, same, **seconds)
    )


if __name__ == "__main__":
    main()
