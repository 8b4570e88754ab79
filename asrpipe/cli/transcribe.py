"""Print the words of sound files, of any sample rate and length.

Each file is known by its name without the suffix. Text is a Kaldi text file, and JSON has a line for each file.

example: asrpipe transcribe exp/demo/checkpoints/final.pt talk.mp3 --format ctm
"""

import json
import re
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from pathlib import Path

from asrpipe.cli.arguments import add_channel, add_device
from asrpipe.errors import InputError, some_of
from asrpipe.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoint", type=Path, metavar="CKPT")
    add("audio", type=Path, nargs="+", metavar="AUDIO")
    add("--format", choices=["text", "json", "ctm"], default="text")
    add("--decoder", metavar="NAME", help="one of the experiment's (default: the best on dev)")
    add("--graph", type=Path, metavar="DIR", help="a graph folder, for a checkpoint without its experiment")
    add_channel(parser)
    add_device(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.decoding.word_times import ctm_line
    from asrpipe.pipeline.transcriber import Transcriber

    model = Transcriber(arguments.checkpoint, decoder=arguments.decoder, graph=arguments.graph, device=arguments.device)
    paths, failed = arguments.audio, []
    stems_differ = len({path.stem for path in paths}) == len(paths)
    for path in paths:
        key = re.sub(r"[\s\ud800-\udfff]", "_", path.stem if stems_differ else str(path))
        try:
            transcript = model.transcribe(path, channel=arguments.channel)
        except InputError as error:
            if len(paths) == 1:
                raise
            log.warning("%s", error)
            failed.append(str(path))
            continue
        if arguments.format == "json":
            lines = [json.dumps({"id": key, "audio": str(path), "text": transcript.text, **asdict(transcript)})]
        elif arguments.format == "ctm":
            lines = [ctm_line(key, word.start, word.end, word.word, word.confidence) for word in transcript.words]
        else:
            lines = [f"{key} {transcript.text}".rstrip(" ")]
        print("".join(f"{line}\n" for line in lines), end="", flush=True)
    if failed:
        raise InputError(f"{len(failed)} of {len(paths)} files could not be read: {some_of(failed)}. See above.")
