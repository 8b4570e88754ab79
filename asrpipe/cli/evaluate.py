"""Write a checkpoint's log-posteriors as arks, then decode and score them.

Beside its experiment, a checkpoint is decoded with that experiment's graphs. Alone, it is decoded greedily.

example: asrpipe evaluate exp/demo/checkpoints/best.pt --data data/new
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_overrides


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CKPT", help="a checkpoint, or hf:NAME for a published wav2vec 2.0 model")
    add_overrides(parser, "lang.lm=big.arpa or device=cpu")
    parser.add_argument(
        "--data",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="a Kaldi data directory; may be repeated (default: the experiment's dev and test sets)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: evaluate_<name of CKPT>, in the experiment")


def execute(arguments: Namespace) -> None:
    from asrpipe.pipeline.experiment import run_plan
    from asrpipe.pipeline.published import PREFIX, convert_published, short_name
    from asrpipe.pipeline.standalone import plan_evaluation

    checkpoint, out = Path(arguments.checkpoint), arguments.out
    if (name := arguments.checkpoint.removeprefix(PREFIX)) != arguments.checkpoint:
        out = out or Path(f"evaluate_{short_name(name)}")
        checkpoint = convert_published(name, arguments.data, out)
    plan = plan_evaluation(checkpoint, arguments.data, out, arguments.overrides)
    print(f"\n{run_plan(plan)}\nThe arks, the hypotheses and this table are in {plan.root}")
