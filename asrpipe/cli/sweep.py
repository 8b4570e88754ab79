"""Run an experiment for each combination of some settings, and compare them in one table.

Each run has a folder below exp_dir. They share the cache, and whatever is up to date is skipped.

example: asrpipe sweep an4/hybrid --vary 'model.encoder.kernel=[3, 5]' --vary 'seed=[0, 1, 2]' exp_dir=exp/kernel
"""

from argparse import ArgumentParser, Namespace

from asrpipe.cli.arguments import add_overrides, positive_int
from asrpipe.errors import InputError
from asrpipe.layout import ExperimentFolder


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", metavar="CONFIG", help="a YAML file, or a shipped config: demo, ctc, an4/ctc, ...")
    add_overrides(parser, "train.epochs=10")
    add("--vary", action="append", default=[], metavar="'key=[a,b]'", help="a key and its values; give it once a key")
    add("--jobs", type=positive_int, metavar="N", help="runs at a time (default: one per core, up to 4; on Slurm 16)")


def execute(arguments: Namespace) -> None:
    from asrpipe.api.sweep import Sweep
    from asrpipe.cli.run import results_table
    from asrpipe.config.layers import parse_override

    vary = dict(map(parse_override, arguments.vary))
    if len(vary) < len(arguments.vary):
        raise InputError("--vary: a key is named twice. Put all its values in one list.")
    sweep = Sweep(arguments.config, vary, arguments.overrides)
    sweep.run(jobs=arguments.jobs)
    folder = ExperimentFolder(sweep.exp_dir)
    print(f"\n{results_table(folder)}\nThese tables are in {folder.results_markdown}")
