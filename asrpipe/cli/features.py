"""Write OUT_DIR/feats.scp: plain, unnormalised features, with Kaldi's option names and defaults.

example: asrpipe features data/train fbank/train num_mel_bins=80 dither=0
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_jobs, add_overrides


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA_DIR", help="needs only wav.scp")
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    add_overrides(parser, "type=mfcc or compress=true")
    add_jobs(parser)
    parser.add_argument("--channel", type=int, choices=range(64), metavar="N", help="of multi-channel audio, from 0")


def execute(arguments: Namespace) -> None:
    from asrpipe.config.features import ExtractionConfig
    from asrpipe.config.layers import override_layer
    from asrpipe.config.validation import validate
    from asrpipe.features.extract import extract_data_dir
    from asrpipe.workers import available_cores

    options = validate(ExtractionConfig, [override_layer(arguments.overrides)])
    done = extract_data_dir(
        arguments.data, arguments.out, options, arguments.nj or available_cores(), arguments.channel
    )
    print(f"Done {done} utterances: {arguments.out / 'feats.scp'}")
