"""Make a Kaldi data directory: from a manifest or a folder of audio, or out of other directories.

examples:
  asrpipe data import cv/train.tsv data/all
  asrpipe data split data/all data/train data/dev --share 0.05
  asrpipe data subset data/train data/small --count 500
  asrpipe data combine data/both data/train data/more
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import number_from, positive_int

_ROLES = ("audio", "text", "speaker", "id")


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def action(name: str, purpose: str, *folders: str) -> ArgumentParser:
        command = actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        for folder in folders:
            command.add_argument(folder, type=Path, metavar=folder.upper(), nargs="+" if folder == "sources" else None)
        return command

    add = action(
        "import", "from a CSV, TSV or JSON Lines manifest, or audio with .txt files", "source", "out"
    ).add_argument
    add(
        "--audio-dir", type=Path, metavar="DIR", help="default: the manifest's folder, clips/ in it, or the current one"
    )
    add("--skip-missing", action="store_true", help="leave out the rows whose audio is not there")
    for role in _ROLES:
        add(f"--{role}-column", metavar="NAME", help="its heading, if it is not a usual one")
    subset = action("subset", "keep the utterances that all the options choose", "source", "out").add_argument
    subset("--utterances", type=Path, metavar="FILE", help="those whose ids begin its lines")
    subset("--speakers", type=Path, metavar="FILE", help="those of the speakers that begin its lines")
    subset("--count", type=positive_int, metavar="N", help="this many, at random")
    split = action("split", "part it in two, with no speaker in both", "source", "out", "held_out").add_argument
    split("--share", type=number_from(1e-6, 0.999), default=0.1, help="of the utterances, for HELD_OUT (default: 0.1)")
    for add in (subset, split):
        add("--seed", type=int, default=0, metavar="N")
    action("combine", "join directories; as in Kaldi, the new one comes first", "out", "sources")


def execute(arguments: Namespace) -> None:
    from asrpipe.datadirs import edit
    from asrpipe.datadirs.importing import imported
    from asrpipe.datadirs.tables import speaker_table, utterances_of

    edit.require_new(arguments.out, *([arguments.held_out] if arguments.action == "split" else []))
    if arguments.action == "import":
        columns = {role: name for role in _ROLES if (name := getattr(arguments, f"{role}_column"))}
        rows, origin = imported(arguments.source, columns, arguments.audio_dir, arguments.skip_missing), None
    elif arguments.action == "combine":
        rows, origin = edit.combined(arguments.sources), arguments.sources[0]
    else:
        rows, origin = edit.read_rows(arguments.source), arguments.source
    kept = set(utterances_of(rows))
    if arguments.action == "split":
        held_out = edit.held_out(rows, arguments.share, arguments.seed)
        print(edit.write_rows(arguments.held_out, rows, held_out, origin))
        kept -= held_out
    elif arguments.action == "subset":
        kept = edit.chosen(
            speaker_table(rows), arguments.utterances, arguments.speakers, arguments.count, arguments.seed
        )
    print(edit.write_rows(arguments.out, rows, kept, origin))
