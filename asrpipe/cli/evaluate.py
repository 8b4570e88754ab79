"""Write a model's log-posteriors as arks, then decode and score them.

An experiment, or a checkpoint in one, is decoded with its own graphs. A checkpoint alone is decoded greedily.

example: asrpipe evaluate exp/demo --data data/new
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_jobs, add_model, add_overrides, add_robustness
from asrpipe.cli.run import results_table
from asrpipe.files import read_json


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add_overrides(parser, "lang.lm=big.arpa or device=cpu")
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        metavar="SET",
        help="a Kaldi data directory or a manifest; may be repeated (default: the experiment's dev and test sets)",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="default: evaluate_<name of the checkpoint>, in the experiment"
    )
    add_jobs(parser)
    add_robustness(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.inference.loading import load_model
    from asrpipe.pipeline.evaluation import evaluate

    model = load_model(arguments.model)
    jobs = [f"nj={arguments.nj}"] if arguments.nj else []
    overrides = arguments.robustness + arguments.overrides + jobs
    folder = evaluate(model, arguments.data, arguments.out, overrides, arguments.trust_model)
    if read_json(folder.results_json):
        print(f"\n{results_table(folder)}\nThe arks, the hypotheses and this table are in {folder.root}")
    else:
        print(f"\n{results_table(folder)}\nNothing could be scored. The arks are in {folder.root}")
