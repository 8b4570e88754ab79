"""Find when each word and phone of the transcripts was said, with a CTC or a hybrid checkpoint.

Writes OUT_DIR/words.ctm, phones.ctm and textgrid/ID.TextGrid. Times count from the start of each utterance.

example: asrpipe align exp/hybrid/checkpoints/final.pt data/train times
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_channel, add_device, add_jobs, add_no_pipes


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", type=Path, metavar="CKPT")
    parser.add_argument("data", type=Path, metavar="DATA_DIR")
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    add_channel(parser)
    add_no_pipes(parser)
    add_device(parser)
    add_jobs(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.pipeline.forced_alignment import align_data_dir
    from asrpipe.training.inference import TrainedModel
    from asrpipe.workers import available_cores

    trained = TrainedModel(arguments.checkpoint, arguments.device)
    reading = {"channel": arguments.channel, "allow_pipes": not arguments.no_pipes}
    done, failed = align_data_dir(trained, arguments.data, arguments.out, arguments.nj or available_cores(), reading)
    print(f"Done {done} utterances, failed for {failed}: {arguments.out / 'words.ctm'}")
