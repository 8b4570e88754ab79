"""Build a graph for a trained model, from another LM or with other pronunciations.

The graph writes the LM's words. Those that the lexicon lacks get a guessed pronunciation.

example: asrpipe graph exp/hybrid my_graph --lm small.arpa.gz --rescore-lm large.arpa.gz --lexicon more_lexicon.txt
         asrpipe transcribe exp/hybrid talk.mp3 --graph my_graph
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_model


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("out", type=Path, metavar="OUT_DIR")
    add("--lm", type=Path, metavar="ARPA", help="default: the LM of the model's own graph")
    add("--rescore-lm", type=Path, metavar="ARPA", help="a larger LM, which replaces that one in the lattices")
    add("--lexicon", type=Path, metavar="FILE", help="its words join the model's lexicon, or replace their entries")
    add("--no-guess", action="store_true", help="leave out the words that have no pronunciation")


def execute(arguments: Namespace) -> None:
    from asrpipe.inference.loading import load_system
    from asrpipe.recognition.new_graph import GraphSources, write_graph

    system = load_system(arguments.model, "cpu", arguments.trust_model)
    sources = GraphSources(arguments.lm, arguments.rescore_lm, arguments.lexicon, guess=not arguments.no_guess)
    write_graph(system, sources, arguments.out)
    print(f"Try it: asrpipe transcribe {arguments.model} AUDIO --graph {arguments.out}")
