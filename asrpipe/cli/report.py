"""Write one HTML file about finished experiments, side by side. It needs no server and no network.

example: asrpipe report exp/an4/ctc exp/an4/hybrid
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.errors import InputError
from asrpipe.files import write_text


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("experiments", type=Path, nargs="+", metavar="EXP_DIR")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="default: report.html, in EXP_DIR if there is one, else here"
    )


def execute(arguments: Namespace) -> None:
    from asrpipe.report.page import read_experiments, report_page

    folders = arguments.experiments
    default_folder = folders[0] if len(folders) == 1 else Path()
    out = arguments.out or default_folder / "report.html"
    if out.is_dir():
        raise InputError(f"--out: {out} is a folder. Name a file, such as {out / 'report.html'}.")
    write_text(out, report_page(read_experiments(folders)))
    print(f"Wrote {out}")
