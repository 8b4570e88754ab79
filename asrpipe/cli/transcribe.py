"""Print the words of sound files, of any sample rate and length.

Each file is known by its name without the suffix. Text is a Kaldi text file, and JSON has a line for each file.

example: asrpipe transcribe exp/demo talk.mp3 --format ctm
"""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_channel, add_device, add_model
from asrpipe.errors import InputError, some_of
from asrpipe.progress import log
from asrpipe.recognition.formats import FORMATS, formatter

_NOT_IN_AN_ID = re.compile(r"[\s\ud800-\udfff]")  # white space, and the bytes of a name that is not UTF-8


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add("audio", type=Path, nargs="+", metavar="AUDIO")
    add("--format", choices=FORMATS, default="text")
    add("--decoder", metavar="NAME", help="one of the experiment's (default: the best on dev)")
    add("--graph", type=Path, metavar="DIR", help="a graph folder to search, such as an experiment's graph_<decoder>")
    add_channel(parser)
    add_device(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.api.transcriber import Transcriber

    model = Transcriber(
        arguments.model,
        decoder=arguments.decoder,
        graph=arguments.graph,
        device=arguments.device,
        trust_model=arguments.trust_model,
    )
    format_lines = formatter(arguments.format)
    paths = arguments.audio
    stems_differ = len({path.stem for path in paths}) == len(paths)
    failed = []
    for path in paths:
        key = _NOT_IN_AN_ID.sub("_", path.stem if stems_differ else str(path))
        try:
            transcript = model.transcribe(path, channel=arguments.channel)
        except InputError as error:
            if len(paths) == 1:
                raise
            log.warning("%s", error)
            failed.append(str(path))
            continue
        print("".join(f"{line}\n" for line in format_lines(key, path, transcript)), end="", flush=True)
    if failed:
        raise InputError(f"{len(failed)} of {len(paths)} files could not be read: {some_of(failed)}. See above.")
