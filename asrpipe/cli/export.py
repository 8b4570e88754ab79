"""Write a model as one folder that runs without torch, and can be moved anywhere.

It holds the network as ONNX, one decoder with its graph and weights, and the speech detector.

example: asrpipe export exp/demo my_model --int8
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_model


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("out", type=Path, metavar="OUT_DIR")
    add("--decoder", metavar="NAME", help="one of the experiment's (default: the best on dev)")
    add("--graph", type=Path, metavar="DIR", help="a graph folder, such as an experiment's graph_<decoder>")
    add("--int8", action="store_true", help="store the matrices in 8 bits, which makes the network smaller and faster")


def execute(arguments: Namespace) -> None:
    from asrpipe.inference.export import export_model
    from asrpipe.inference.loading import load_model

    model = load_model(arguments.model)
    system = model.system("cpu", arguments.trust_model)
    system.require_code()
    decoder = system.choose_decoder(arguments.decoder, arguments.graph)
    export_model(model, system, decoder, arguments.out, arguments.int8)
    print(f"{arguments.out / 'README.md'} describes the model. Try it: asrpipe transcribe {arguments.out} AUDIO")
