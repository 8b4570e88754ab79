"""Find when each word and phone of the transcripts was said, in recordings of any length.

The text may be as people write it, and need not match everywhere. Writes OUT_DIR/words.ctm, phones.ctm, textgrid/ and
subtitles/, and lists what does not fit in misfits.txt. Times count from the start of each utterance.

example: asrpipe align exp/hybrid data/train times
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_channel, add_device, add_jobs, add_model, add_no_pipes


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", type=Path, metavar="DATA_DIR")
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    parser.add_argument("--vad", action="store_true", help="detect the speech even in short recordings")
    add_channel(parser)
    add_no_pipes(parser)
    add_device(parser)
    add_jobs(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.inference.loading import load_system
    from asrpipe.pipeline.align_data_dir import align_data_dir
    from asrpipe.workers import available_cores

    system = load_system(arguments.model, arguments.device, arguments.trust_model)
    threads = arguments.nj or available_cores()
    done, failed, misfits = align_data_dir(
        system,
        arguments.data,
        arguments.out,
        threads,
        arguments.channel,
        allow_pipes=not arguments.no_pipes,
        vad=arguments.vad,
    )
    print(f"Done {done} utterances, failed for {failed}: {arguments.out / 'words.ctm'}")
    if misfits:
        print(f"In {misfits} place(s), the text does not fit the audio: {arguments.out / 'misfits.txt'}")
