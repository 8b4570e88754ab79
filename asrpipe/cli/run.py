"""Run an experiment's stages. Whatever is up to date is skipped.

stages: 0 data, 1 features, 2 lang, 3 align, 4 train, 5 evaluate, 6 decode, 7 score

example: asrpipe run ctc data.train=data/train data.dev=data/dev 'data.test=[data/test]'
"""

import json
from argparse import ArgumentParser, Namespace

from asrpipe.cli.arguments import add_jobs, add_overrides, add_robustness
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.stages import STAGES


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a YAML file, or a shipped config: demo, ctc, an4/ctc, ...")
    add_overrides(parser, "train.epochs=10")
    add("--stage", default=STAGES[0], metavar="N", help="start here, once missing inputs are built")
    add("--stop-stage", "--stop_stage", default=STAGES[-1], metavar="N", help="stop after this stage")
    add("--corpus", metavar="DIR", help="the corpus on disk; the same as corpus.root=DIR")
    add_jobs(parser)
    add_robustness(parser)
    add("--force", action="store_true", help="redo the selected stages; training starts afresh")
    add("--dry-run", "--dry_run", action="store_true", help="tell what would run and why")


def execute(arguments: Namespace) -> None:
    from asrpipe.api.experiment import Experiment

    flags = {"corpus.root": arguments.corpus, "nj": arguments.nj}
    from_flags = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in flags.items() if value]
    experiment = Experiment(arguments.config, arguments.robustness + arguments.overrides + from_flags)
    rows = experiment.run(
        stage=arguments.stage, stop_stage=arguments.stop_stage, force=arguments.force, dry_run=arguments.dry_run
    )
    if rows:
        folder = ExperimentFolder(experiment.exp_dir)
        print(f"\n{results_table(folder)}\nThis table is in {folder.results_markdown}")
        print(f"To see where the errors are, open {folder.report}")


def results_table(folder: ExperimentFolder) -> str:
    """RESULTS.md without its title."""
    return folder.results_markdown.read_text("utf-8").partition("\n\n")[2]
