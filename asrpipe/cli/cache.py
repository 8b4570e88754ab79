"""Show what a cache holds and which experiments use it, or remove what none of them uses.

example: asrpipe cache exp/cache --prune --older-than 30
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import number_between
from asrpipe.errors import InputError
from asrpipe.markdown import table
from asrpipe.workflow.cache import CacheEntry, list_cache, prune_cache


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("cache", nargs="?", type=Path, default="exp/cache", metavar="DIR", help="default: exp/cache")
    parser.add_argument("--prune", action="store_true", help="remove what no experiment links to; downloads stay")
    parser.add_argument("--older-than", type=number_between(0, 1e5), metavar="DAYS", help="prune only what is this old")


def execute(arguments: Namespace) -> None:
    if arguments.prune:
        removed = prune_cache(arguments.cache, arguments.older_than or 0)
        print(f"Removed {len(removed)} entries, {_megabytes(removed)} MB.\n")
    elif arguments.older_than is not None:
        raise InputError("--older-than limits what is pruned. Add --prune.")
    entries = list_cache(arguments.cache)
    print(_table_by_kind(entries))
    if any(entry.users for entry in entries):
        print("\n" + _table_by_experiment(entries))


def _table_by_kind(entries: list[CacheEntry]) -> str:
    kinds = sorted({entry.kind for entry in entries})
    groups = {kind: [entry for entry in entries if entry.kind == kind] for kind in kinds}
    groups["all"] = entries
    rows = []
    for kind, group in groups.items():
        unused = [entry for entry in group if entry.is_unused]
        rows.append([kind, len(group), _megabytes(group), _megabytes(unused)])
    return table(["kind", "entries", "MB", "MB unused"], rows)


def _table_by_experiment(entries: list[CacheEntry]) -> str:
    experiments = sorted({user for entry in entries for user in entry.users})
    rows = []
    for experiment in experiments:
        used = [entry for entry in entries if experiment in entry.users]
        unshared = [entry for entry in used if entry.users == {experiment}]
        rows.append([experiment, _megabytes(used), _megabytes(unshared)])
    return table(["experiment", "MB", "MB of its own"], rows)


def _megabytes(entries: list[CacheEntry]) -> str:
    return f"{sum(entry.size for entry in entries) / 1e6:,.1f}"
