"""Print the words of sound files, of any sample rate and length, or of live audio.

Each file is known by its name without the suffix. Text is a Kaldi text file, and JSON has a line for each file. With
--stream, both have a line for each segment, as soon as it has ended.

examples: asrpipe transcribe exp/demo talk.mp3 --format srt
          asrpipe transcribe exp/demo interviews/ --format vtt --out subtitles
          arecord -f S16_LE -r 16000 | asrpipe transcribe exp/demo --stream -
"""

import gc
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from asrpipe.cli.arguments import add_channel, add_device, add_jobs, add_model, positive_int
from asrpipe.errors import InputError, some_of
from asrpipe.files import write_lines
from asrpipe.memory import gc_paused
from asrpipe.progress import log
from asrpipe.recognition.formats import FORMATS, ONE_FILE_PER_RECORDING, formatter

if TYPE_CHECKING:
    from asrpipe.api.transcriber import Transcriber
    from asrpipe.recognition.transcript import Transcript

STANDARD_INPUT = Path("-")
_NOT_IN_AN_ID = re.compile(r"[\s\ud800-\udfff]")  # white space, and the bytes of a name that is not UTF-8


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_model(parser)
    add(
        "audio",
        type=Path,
        nargs="*",
        default=[],
        metavar="AUDIO",
        help="files, folders, or - for raw PCM on stdin",
    )
    add("--format", choices=FORMATS, default="text")
    add("--out", type=Path, metavar="DIR", help="write a file for each recording there, and print nothing")
    add("--stream", action="store_true", help="recognise the audio as it comes, and print each segment when it ends")
    add("--sample-rate", type=positive_int, metavar="HZ", help="of raw PCM on standard input (default: 16000)")
    add("--no-vad", action="store_true", help="recognise all the audio, without finding the speech first")
    add("--pause", type=float, metavar="SECONDS", help="the time without speech that ends a segment (default: 0.6)")
    add("--decoder", metavar="NAME", help="one of the experiment's (default: the best on dev)")
    add("--graph", type=Path, metavar="DIR", help="a graph folder to search, such as an experiment's graph_<decoder>")
    add("--words", type=Path, metavar="FILE", help="words and phrases to listen for, one on each line, known or not")
    add("--grammar", type=Path, metavar="FILE", help="recognise only these phrases, or what this JSGF grammar allows")
    add_channel(parser)
    add_device(parser)
    add_jobs(parser)


def execute(arguments: Namespace) -> None:
    paths = _recordings(arguments)
    stems = ["stdin" if path == STANDARD_INPUT else path.stem for path in paths]
    names = stems if len(set(stems)) == len(stems) else list(map(str, paths))
    if len(paths) > 1 and arguments.format in ONE_FILE_PER_RECORDING and not arguments.out:
        raise InputError(f"each of the {len(paths)} recordings needs a {arguments.format} file. Add --out DIR.")
    if arguments.sample_rate and STANDARD_INPUT not in paths:
        raise InputError("--sample-rate is for raw PCM on standard input. A file states its own rate.")
    model = _open_model(arguments)
    format_lines = formatter(arguments.format)
    failed = []
    for path, name, transcripts in zip(paths, names, _transcripts(model, paths, arguments), strict=True):
        lines = format_lines(_NOT_IN_AN_ID.sub("_", name), path, transcripts)
        try:
            _write(lines, arguments.out and _output_file(arguments.out, name, arguments.format))
        except InputError as error:
            if len(paths) == 1:
                raise
            log.warning("%s", error)
            failed.append(str(path))
    if failed:
        raise InputError(f"{len(failed)} of {len(paths)} files could not be read: {some_of(failed)}. See above.")


@gc_paused()
def _recordings(arguments: Namespace) -> list[Path]:
    """The files that are named, and those in the folders that are."""
    from asrpipe.audio import AUDIO_SUFFIXES

    if not (arguments.audio or arguments.stream):
        raise InputError("name a sound file or a folder, or add --stream. See 'asrpipe transcribe --help'.")
    paths = []
    for path in arguments.audio or [STANDARD_INPUT]:
        if not path.is_dir():
            paths.append(path)
            continue
        files = [file for file in sorted(path.rglob("[!.]*")) if file.suffix.lower() in AUDIO_SUFFIXES]
        if not files:
            raise InputError(f"{path}: this folder has no sound files. Name the files themselves.")
        paths += files
    return paths


@gc_paused()
def _open_model(arguments: Namespace) -> "Transcriber":
    from asrpipe.api.transcriber import Transcriber
    from asrpipe.recognition.segmenters import DEFAULT_PAUSE

    if arguments.no_vad and arguments.pause is not None:
        raise InputError("--pause is for the speech detector, which --no-vad turns off. Leave one out.")
    model = Transcriber(
        arguments.model,
        decoder=arguments.decoder,
        graph=arguments.graph,
        device=arguments.device,
        trust_model=arguments.trust_model,
        vad=not arguments.no_vad,
        pause=DEFAULT_PAUSE if arguments.pause is None else arguments.pause,
        threads=arguments.nj,
        words=arguments.words,
        grammar=arguments.grammar,
    )
    gc.freeze()  # all this lives until the exit, and searching it for garbage would take a quarter of a short run
    return model


def _transcripts(model: "Transcriber", paths: list[Path], arguments: Namespace) -> Iterator[Iterable["Transcript"]]:
    """For each recording, its transcripts. Asking for those raises the InputError of one that cannot be read."""
    from asrpipe.cli.live import stream_file, stream_standard_input

    def whole(path: Path, outcome: "Transcript | InputError") -> Iterator["Transcript"]:
        if isinstance(outcome, InputError):
            raise outcome
        if not (outcome.words or arguments.no_vad or arguments.grammar):
            log.info("%s: no speech was found. To recognise all of its audio, add --no-vad", path)
        yield outcome

    if not (arguments.stream or STANDARD_INPUT in paths):
        yield from map(whole, paths, model.transcribe_files(paths, channel=arguments.channel))
        return
    for path in paths:
        if path == STANDARD_INPUT:
            yield stream_standard_input(model, arguments.sample_rate, arguments.channel)
        else:
            yield stream_file(model, path, arguments.channel)


def _output_file(folder: Path, name: str, format_name: str) -> Path:
    """A name that is a whole path gives subfolders, which never lead out of the folder."""
    suffix = "txt" if format_name == "text" else format_name
    path = Path(f"{name}.{suffix}")
    return folder.joinpath(*("up" if part == ".." else part for part in path.parts if part != path.anchor))


def _write(lines: Iterable[str], file: Path | None) -> None:
    if file:
        write_lines(file, lines)
        return
    for line in lines:
        print(line, flush=True)
