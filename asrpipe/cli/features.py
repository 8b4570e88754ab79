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

    overrides = override_layer(arguments.overrides)
    feature_type = overrides.tree.get("type", "fbank")
    default_conf = arguments.data / f"conf/{feature_type}.conf"
    if "conf" not in overrides.tree and default_conf.is_file():
        log.info("using the options in %s; conf=null would not", default_conf)
        overrides.tree["conf"] = default_conf
    options = validate(ExtractionConfig, with_kaldi_confs([overrides], None))
    jobs = arguments.nj or available_cores()
    allow_pipes = not arguments.no_pipes
    num_utterances = extract_data_dir(arguments.data, arguments.out, options, jobs, arguments.channel, allow_pipes)
    print(f"Done {num_utterances} utterances: {arguments.out / 'feats.scp'}")
