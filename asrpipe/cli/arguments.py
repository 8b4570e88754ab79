"""Argument types and options that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError


def positive_int(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**31:
        raise ArgumentTypeError(f"expected a whole number above 0, but got '{text}'")
    return int(text)


def add_jobs(parser: ArgumentParser) -> None:
    parser.add_argument("--nj", type=positive_int, metavar="N", help="parallel jobs (default: one per core)")


def add_overrides(parser: ArgumentParser, example: str) -> None:
    parser.add_argument("overrides", nargs="*", default=[], metavar="key=value", help=f"settings, such as {example}")
