"""Argument types and options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable, Iterable
from pathlib import Path

from asrpipe.errors import InputError

_INT32_LIMIT = 2**31
_LARGEST_NUMBER = 1e30  # larger ones are lowered to this, so that a beam may be given as 'inf'
_MAX_CHANNELS = 64


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < _INT32_LIMIT:
        raise ArgumentTypeError(f"expected a whole number above 0, but got '{text}'")
    return int(text)


def number_between(lowest: float, highest: float) -> Callable[[str], float]:
    """Return an argument type for a number from `lowest` to `highest`, both included."""

    def number(text: str) -> float:
        value = min(float(text), _LARGEST_NUMBER)
        if not lowest <= value <= highest:
            raise ArgumentTypeError(f"expected a number from {lowest:g} to {highest:g}, but got '{text}'")
        return value

    return number


def positive_numbers(text: str) -> list[float]:
    """An argument type for a list such as `0.3,0.7`."""
    return [number_between(1e-9, _LARGEST_NUMBER)(part) for part in text.split(",")]


def refuse_overwriting(out: Path, inputs: Iterable[Path | None]) -> None:
    """Refuse an output file that is a folder, or one of the command's own inputs."""
    is_an_input = out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs)
    if out.is_dir() or is_an_input:
        raise InputError(f"{out}: this is a folder, or a file that the command reads. Name a new file.")


def add_jobs(parser: ArgumentParser) -> None:
    parser.add_argument("--nj", type=positive_int, metavar="N", help="parallel jobs (default: one per core)")


def add_robustness(parser: ArgumentParser) -> None:
    """The flag gives the overrides that it stands for."""
    help_text = "also test in noise, through 8 kHz and in a room; the same as robustness={}"
    parser.add_argument("--robustness", action="store_const", const=["robustness={}"], default=[], help=help_text)


def add_overrides(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, such as {example}")


def add_channel(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--channel", type=int, choices=range(_MAX_CHANNELS), metavar="N", help="of multi-channel audio, from 0"
    )


def add_no_pipes(parser: ArgumentParser) -> None:
    parser.add_argument("--no-pipes", action="store_true", help="refuse the commands in scp files, and run none")


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="cpu, cuda, cuda:N or xla (default: auto)")


def add_model(parser: ArgumentParser) -> None:
    """Add the MODEL argument, and the option that lets a model from elsewhere run its own code."""
    parser.add_argument("model", metavar="MODEL", help="a checkpoint, an experiment's or exported folder, or hf:NAME")
    parser.add_argument(
        "--trust-model",
        action="store_true",
        help="let a model that was not trained here run the plug-in code that it carries, and its stored sets' pipes",
    )
