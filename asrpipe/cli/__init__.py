"""The command line, which only parses arguments and prints. A command imports what it needs only when it runs."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from asrpipe import __version__
from asrpipe.errors import InputError, RunError, nearest

COMMANDS = {
    "run": "run an experiment's stages, from data to WER",
    "sweep": "run an experiment for each combination of some settings, and compare them",
    "evaluate": "write a model's logits, then decode and score them",
    "transcribe": "print the words of sound files",
    "export": "write a model as a folder that runs anywhere, without torch",
    "validate": "list a data directory's problems, sum it up, and repair it",
    "data": "import, subset, split or combine data directories",
    "features": "compute Kaldi-equal fbank or MFCC features for a data directory",
    "align": "find when each word and phone of a transcript was said",
    "segment": "cut long recordings with loose transcripts into utterances to train on",
    "lm": "train, prune or mix n-gram language models, or measure their perplexity",
    "lexicon": "guess the pronunciations that a lexicon lacks",
    "graph": "build a graph for a trained model, from another LM or lexicon",
    "decode": "search a graph with a Kaldi table of scores",
    "lattice": "read, rescore, combine or search lattices",
    "score": "count word, character or phone errors",
    "compare": "tell whether two systems really differ",
    "report": "write an HTML page about experiments and their errors",
    "cache": "show what the cache holds, and prune it",
}


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises an InputError, where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return the exit status, which is 2 for bad input and 1 for any other failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # like every file that we write, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    try:
        _dispatch(list(sys.argv[1:] if argv is None else argv))
    except (InputError, RunError, OSError) as error:
        # The reader of our output has left, as in `asrpipe validate DIR | head`. An error from a stage has notes.
        if isinstance(error, BrokenPipeError) and not hasattr(error, "__notes__"):
            devnull = os.open(os.devnull, os.O_WRONLY)
            os.dup2(devnull, sys.stdout.fileno())  # or else the flush at exit fails too
            return 1
        print(_error_message(error), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("asrpipe: interrupted. To go on, run again (without --force).", file=sys.stderr)
        return 1
    return 0


def _error_message(error: Exception) -> str:
    notes = getattr(error, "__notes__", ())
    stage = "".join(f" in {note}" for note in notes if note.startswith("stage"))
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename or 'a file'}: {error.strerror}. Mend that, and run again (without --force)."
    return f"asrpipe: error{stage}: {message}"


def _dispatch(argv: list[str]) -> None:
    """Run the command that the first argument names. Each is a module with `add_arguments` and `execute`."""
    listing = "\n".join(f"  {name:12}{purpose}" for name, purpose in COMMANDS.items())
    usage = f"usage: asrpipe COMMAND ...\n\n{listing}\n\nTry 'asrpipe run demo', or 'asrpipe COMMAND --help'."
    if not argv:
        raise InputError(f"name a command.\n{usage}")
    name, *arguments = argv
    if name in ("-h", "--help"):
        print(usage)
        return
    if name == "--version":
        print(f"asrpipe {__version__}")
        return
    if name not in COMMANDS:
        raise InputError(f"there is no command '{name}'. {nearest(name, COMMANDS)}")
    from asrpipe.progress import log_to_console

    command = import_module(f"asrpipe.cli.{name}")
    parser = _Parser(
        f"asrpipe {name}",
        description=command.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    command.add_arguments(parser)
    log_to_console()
    if name in ("data", "lattice"):  # argparse cannot intermix arguments with subcommands, and they take no overrides
        command.execute(parser.parse_args(arguments))
    else:
        command.execute(parser.parse_intermixed_args(arguments))
