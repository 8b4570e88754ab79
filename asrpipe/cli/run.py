"""Run an experiment's stages. Whatever is up to date is skipped.

stages: 0 data, 1 features, 2 lang, 3 align, 4 train, 5 evaluate, 6 decode, 7 score

example: asrpipe run ctc data.train=data/train data.dev=data/dev 'data.test=[data/test]'
"""

import json
from argparse import ArgumentParser, ArgumentTypeError, Namespace

from asrpipe.cli.arguments import add_jobs, add_overrides
from asrpipe.errors import InputError
from asrpipe.pipeline.task import STAGES


def _stage(text: str) -> int:
    for number, name in enumerate(STAGES):
        if text in (str(number), name):
            return number
    raise ArgumentTypeError(f"expected 0 to {len(STAGES) - 1}, or one of {', '.join(STAGES)}, but got '{text}'")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file, or a shipped config: demo, ctc, an4/ctc, ...")
    add_overrides(parser, "train.epochs=10")
    parser.add_argument(
        "--stage", type=_stage, default=0, metavar="N", help="start here, once missing inputs are built"
    )
    parser.add_argument(
        "--stop-stage", "--stop_stage", type=_stage, default=len(STAGES) - 1, metavar="N", help="stop after this stage"
    )
    parser.add_argument("--corpus", metavar="DIR", help="the corpus on disk; the same as corpus.root=DIR")
    add_jobs(parser)
    parser.add_argument("--force", action="store_true", help="redo the selected stages; training starts afresh")
    parser.add_argument("--dry-run", "--dry_run", action="store_true", help="tell what would run and why")


def execute(arguments: Namespace) -> None:
    from asrpipe.config.load import load_config
    from asrpipe.pipeline.experiment import run_plan
    from asrpipe.pipeline.stages import plan_experiment
    from asrpipe.pipeline.torchrun import trainer_for_this_process

    if arguments.stage > arguments.stop_stage:
        raise InputError(f"--stage {arguments.stage} is after --stop-stage {arguments.stop_stage}. Swap them.")
    flags = {"corpus.root": arguments.corpus, "nj": arguments.nj}
    from_flags = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in flags.items() if value]
    config = load_config(arguments.config, arguments.overrides + from_flags)
    with trainer_for_this_process() as trainer:
        if trainer:
            selection = (arguments.stage, arguments.stop_stage, arguments.force, arguments.dry_run)
            if table := run_plan(plan_experiment(config), *selection, trainer):
                print(f"\n{table}\nThis table is in {config.exp_dir / 'RESULTS.md'}")
