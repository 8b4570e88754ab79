"""Make a Kaldi data directory: from a manifest or a folder of audio, or out of other directories.

examples:
  asrpipe data import cv/train.tsv data/all
  asrpipe data import interviews/ data/interviews --tiers 'tx@*'
  asrpipe data split data/all data/train data/dev --share 0.05
  asrpipe data subset data/train data/small --count 500
  asrpipe data combine data/both data/train data/more
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import number_between, positive_int

_COLUMN_ROLES = ("audio", "text", "speaker", "id", "start", "end")  # each has an option such as --audio-column


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)

    def add_action(name: str, purpose: str) -> ArgumentParser:
        return actions.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    _add_import_arguments(add_action("import", "from a manifest, annotations, or a folder of recordings"))
    _add_subset_arguments(add_action("subset", "keep the utterances that all the options choose"))
    _add_split_arguments(add_action("split", "part it in two, with no speaker in both if there are several"))
    _add_combine_arguments(add_action("combine", "join directories; as in Kaldi, the new one comes first"))


def _add_import_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE")
    add("out", type=Path, metavar="OUT", help="if SOURCE has several splits, each gets a directory below OUT")
    add("--audio-dir", type=Path, metavar="DIR", help="where the sound files are, if not beside the manifest")
    add("--skip-missing", action="store_true", help="leave out the rows whose audio is not there")
    for role in _COLUMN_ROLES:
        add(f"--{role}-column", metavar="NAME", help="its heading, if it is not a usual one")
    add("--time-unit", choices=("seconds", "milliseconds", "samples"), help="of the times in a table's columns")
    add(
        "--tiers",
        action="extend",
        type=lambda names: [name.strip() for name in names.split(",") if name.strip()],
        metavar="NAME,...",
        help="the TextGrid or ELAN tiers that hold the transcripts; * matches any text",
    )


def _add_subset_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE")
    add("out", type=Path, metavar="OUT")
    add("--utterances", type=Path, metavar="FILE", help="those whose ids begin its lines")
    add("--speakers", type=Path, metavar="FILE", help="those of the speakers that begin its lines")
    add("--count", type=positive_int, metavar="N", help="this many, at random")
    add("--seed", type=int, default=0, metavar="N")


def _add_split_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE")
    add("out", type=Path, metavar="OUT")
    add("held_out", type=Path, metavar="HELD_OUT")
    add("--share", type=number_between(1e-6, 0.999), default=0.1, help="of the utterances, for HELD_OUT (default: 0.1)")
    add("--seed", type=int, default=0, metavar="N")


def _add_combine_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("out", type=Path, metavar="OUT")
    parser.add_argument("sources", type=Path, metavar="SOURCES", nargs="+")


def execute(arguments: Namespace) -> None:
    actions = {"import": _import, "subset": _subset, "split": _split, "combine": _combine}
    actions[arguments.action](arguments)


def _import(arguments: Namespace) -> None:
    from asrpipe.config.manifest import ManifestFlags
    from asrpipe.datadirs import edit, sources

    edit.require_new_folders(arguments.out)
    flags = ManifestFlags(**{key: value for key in ManifestFlags.model_fields if (value := getattr(arguments, key))})
    for name, data in sources.read_sets(arguments.source, flags).items():
        print(edit.write_set(arguments.out / name, data))


def _subset(arguments: Namespace) -> None:
    from asrpipe.datadirs import edit
    from asrpipe.datadirs.tables import utt2spk_of

    edit.require_new_folders(arguments.out)
    tables = edit.read_tables(arguments.source)
    selected = edit.select_utterances(
        utt2spk_of(tables), arguments.utterances, arguments.speakers, arguments.count, arguments.seed
    )
    print(edit.write_subset(arguments.out, tables, selected, settings_from=arguments.source))


def _split(arguments: Namespace) -> None:
    from asrpipe.datadirs import edit
    from asrpipe.datadirs.held_out import hold_out
    from asrpipe.datadirs.tables import utt2reco_of, utt2spk_of, utterance_ids

    edit.require_new_folders(arguments.out, arguments.held_out)
    tables = edit.read_tables(arguments.source)
    held_out, grouping = hold_out(utt2spk_of(tables), utt2reco_of(tables), arguments.share, arguments.seed)
    reason = "" if grouping == "speaker" else ", since there are not two speakers to keep apart"
    print(f"Split by {grouping}{reason}.")
    rest = set(utterance_ids(tables)) - held_out
    print(edit.write_subset(arguments.held_out, tables, held_out, settings_from=arguments.source))
    print(edit.write_subset(arguments.out, tables, rest, settings_from=arguments.source))


def _combine(arguments: Namespace) -> None:
    from asrpipe.datadirs import edit
    from asrpipe.datadirs.tables import utterance_ids

    edit.require_new_folders(arguments.out)
    tables = edit.combine(arguments.sources)
    print(edit.write_subset(arguments.out, tables, utterance_ids(tables), settings_from=arguments.sources[0]))
