"""What the trainer adds to an epoch, what MMI adds to a step, and what async validation saves.

usage: python tools/bench_training.py epoch|mmi|validation CONFIG [key=value ...]

`epoch` compares the trainer with a bare loop over the same model, optimizers and batches. The bare loop holds its
batches in the device's memory, and does no loading, augmentation, metrics, logging or skipping. `mmi` times that loop's
steps with cross-entropy, with MMI, and with `train.mmi.native=true`. `validation` needs the experiment's
final.pt, and a `valid.decoder`. Stages up to 3 are run if need be; the checkpoints are not touched.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from benchmarking import median_seconds

from asrpipe.config.load import load_config
from asrpipe.devices.ranks import Ranks
from asrpipe.inference.checkpoint import read_checkpoint
from asrpipe.pipeline.execution import run_plan
from asrpipe.pipeline.experiment import plan_experiment
from asrpipe.pipeline.stages import STAGES
from asrpipe.pipeline.stages.train import Train
from asrpipe.training.assembly import open_trainer
from asrpipe.training.phases import Criterion, MmiPhase
from asrpipe.training.trainer import Trainer

EPOCH_ROUNDS = 15
VALIDATION_ROUNDS = 3
MMI_ROUNDS = 9
MMI_STEPS = 3


@contextmanager
def scratch_trainer(config_name: str, overrides: list[str]) -> Iterator[Trainer]:
    """Open a trainer on the experiment's data that writes into a temporary folder."""
    plan = plan_experiment(load_config(config_name, overrides))
    run_plan(plan, last_stage=STAGES.index("align"))
    job = next(task.job for task in plan.tasks.in_order() if isinstance(task, Train))
    with tempfile.TemporaryDirectory() as scratch:
        config = job.config.model_copy(update={"exp_dir": Path(scratch)})
        with open_trainer(replace(job, config=config), Ranks()) as trainer:
            yield trainer


def bare_loop(trainer: Trainer, criterion: Criterion, steps: int | None = None) -> Callable[[], None]:
    """Return a function that trains the trainer's model for an epoch or its first `steps`, and does nothing else."""
    model = trainer.model
    device = trainer.device
    plan = trainer.updates.plan(epoch=1)
    updates = list(islice(trainer.updates.load(plan, epoch=1), steps))

    def bare_epoch() -> None:
        for update in updates:
            for _, batch in update.micro_batches:
                with device.autocast():
                    logits = model(batch)
                loss, _ = criterion(logits, batch)
                (loss / update.targets).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), trainer.config.clip_norm or torch.inf)
            for optimizer in trainer.step.optimizers.optimizers.values():
                vars(optimizer).pop("found_inf", None)  # the trainer's switch for skipping an update
                optimizer.step()
            model.zero_grad()
            device.launch()
        device.wait()

    return bare_epoch


def measure_epoch(config_name: str, overrides: list[str]) -> None:
    with scratch_trainer(config_name, overrides) as trainer:

        def our_epoch() -> dict[str, float]:
            trainer.state.position = 0
            return trainer.train_epoch()

        metrics = our_epoch()  # which also warms up
        bare_epoch = bare_loop(trainer, trainer.model.criterion)
        seconds = median_seconds({"bare": bare_epoch, "ours": our_epoch}, EPOCH_ROUNDS)
    audio_per_update = metrics["audio_per_second"] / metrics["ups"]
    audio_seconds = audio_per_update * metrics["num_updates"]
    overhead = seconds["ours"] / seconds["bare"] - 1
    print(f"on {trainer.device}: {metrics['num_updates']} updates, {audio_seconds / seconds['ours']:.0f}x real time")
    print(f"bare loop {seconds['bare']:.2f} s, asrpipe {seconds['ours']:.2f} s: {overhead:+.1%}")


def measure_mmi(config_name: str, overrides: list[str]) -> None:
    with scratch_trainer(config_name, overrides) as trainer:
        first_phase, mmi_phase = trainer.phases
        assert isinstance(mmi_phase, MmiPhase), "the config needs train.mmi"
        native_phase = replace(mmi_phase, config=mmi_phase.config.model_copy(update={"native": True}))
        phases = {"cross-entropy": first_phase, "MMI": mmi_phase, "native MMI": native_phase}
        loops = {name: bare_loop(trainer, phase.criterion(), MMI_STEPS) for name, phase in phases.items()}
        for name, seconds in median_seconds(loops, MMI_ROUNDS).items():
            print(f"a step with {name}: {seconds / MMI_STEPS:.2f} s")


def measure_validation(config_name: str, overrides: list[str]) -> None:
    exp_dir = load_config(config_name, overrides).exp_dir
    weights = read_checkpoint(exp_dir / "checkpoints/final.pt")["model"]
    with (
        scratch_trainer(config_name, [*overrides, "valid.mode=sync"]) as sync_trainer,
        scratch_trainer(config_name, [*overrides, "valid.mode=async"]) as async_trainer,
    ):
        for trainer in (sync_trainer, async_trainer):
            trainer.model.load_state_dict(weights)
        same = sync_trainer.validate().values == async_trainer.validate().values
        seconds = median_seconds({"sync": sync_trainer.validate, "async": async_trainer.validate}, VALIDATION_ROUNDS)
    print(f"sync {seconds['sync']:.2f} s, async {seconds['async']:.2f} s; the same numbers: {same}")


BENCHMARKS = {"epoch": measure_epoch, "mmi": measure_mmi, "validation": measure_validation}

if __name__ == "__main__":
    benchmark = BENCHMARKS[sys.argv[1]]
    benchmark(config_name=sys.argv[2], overrides=sys.argv[3:])
