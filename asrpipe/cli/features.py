"""Write OUT_DIR/feats.scp: plain, unnormalised features, with Kaldi's option names and defaults.

conf=FILE reads a Kaldi options file. By default that is DATA_DIR/conf/fbank.conf, or mfcc.conf for type=mfcc.

example: asrpipe features data/train fbank/train num_mel_bins=80 dither=0
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_channel, add_jobs, add_no_pipes, add_overrides


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DATA_DIR", help="needs only wav.scp")
    parser.add_argument("out", type=Path, metavar="OUT_DIR")
    add_overrides(parser, "type=mfcc or compress=true")
    add_jobs(parser)
    add_channel(parser)
    add_no_pipes(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.config.features import ExtractionConfig
    from asrpipe.config.layers import override_layer, with_kaldi_confs
    from asrpipe.config.validation import validate
    from asrpipe.features.extract import extract_data_dir
    from asrpipe.progress import log
    from asrpipe.workers import available_cores

    given = override_layer(arguments.overrides)
    own = arguments.data / f"conf/{given.tree.get('type', 'fbank')}.conf"
    if "conf" not in given.tree and own.is_file():
        log.info("using the options in %s; conf=null would not", own)
        given.tree["conf"] = own
    options, jobs = validate(ExtractionConfig, with_kaldi_confs([given], None)), arguments.nj or available_cores()
    done = extract_data_dir(arguments.data, arguments.out, options, jobs, arguments.channel, not arguments.no_pipes)
    print(f"Done {done} utterances: {arguments.out / 'feats.scp'}")
