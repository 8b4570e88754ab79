"""Cut long recordings into utterances to train on, and keep only those whose text is what was said.

The text may be as people write it, and need not match everywhere. A recording without a transcript is transcribed.
OUT_DIR becomes a data directory, with a page on which the doubtful places can be heard.

example: asrpipe segment exp/hybrid audiobooks/ data/books
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_channel, add_device, add_jobs, add_model, add_no_pipes


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    add = parser.add_argument
    add("data", type=Path, metavar="DATA_DIR", help="a data directory, a manifest, or a folder of sound and .txt files")
    add("out", type=Path, metavar="OUT_DIR")
    add("--decoder", metavar="NAME", help="for recordings without a transcript (default: the best on dev)")
    add("--graph", type=Path, metavar="DIR", help="a graph folder for those, in place of the model's own")
    add_channel(parser)
    add_no_pipes(parser)
    add_device(parser)
    add_jobs(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.inference.loading import load_system
    from asrpipe.pipeline.segment_tables import REVIEW
    from asrpipe.pipeline.segmentation import SegmentOptions, segment_data_dir
    from asrpipe.workers import available_cores

    system = load_system(arguments.model, arguments.device, arguments.trust_model)
    threads = arguments.nj or available_cores()
    options = SegmentOptions(arguments.channel, not arguments.no_pipes, arguments.decoder, arguments.graph, threads)
    print(*segment_data_dir(system, arguments.data, arguments.out, options), sep="\n")
    print(f"The doubtful places can be heard in {arguments.out / REVIEW}")
