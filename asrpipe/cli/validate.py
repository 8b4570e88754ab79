"""List every problem of a Kaldi data directory, with file and line, and sum the directory up.

It opens each sound file and matrix, and runs the commands that scp files name.

example: asrpipe validate data/train --fix
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_jobs, add_no_pipes
from asrpipe.errors import InputError, some_of


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, metavar="DATA_DIR")
    add("--fix", action="store_true", help="sort, drop incomplete utterances, and keep the old tables in .backup")
    add("--tables-only", action="store_true", help="open no audio or features, and run no command")
    add_no_pipes(parser)
    add_jobs(parser)


def execute(arguments: Namespace) -> None:
    from asrpipe.datadirs.repair import repair
    from asrpipe.datadirs.validate import ValidationReport
    from asrpipe.workers import available_cores

    def check_and_print() -> ValidationReport:
        survey = ValidationReport(
            arguments.data,
            open_files=not arguments.tables_only,
            allow_pipes=not arguments.no_pipes,
            threads=arguments.nj or available_cores(),
        )
        for problem in survey.problems:
            print(problem)
        for remark in survey.remarks:
            print(f"note: {remark}")
        return survey

    survey = check_and_print()
    if arguments.fix and (repaired := repair(survey)):
        dropped, backup = repaired
        examples = f": {some_of(dropped)}" if dropped else ""
        print(f"Repaired, dropping {len(dropped)} utterance(s){examples}.")
        print(f"The old tables are in {backup}. Now:")
        del survey  # so that the old and the new tables are not in memory together
        survey = check_and_print()
    print("\n".join(survey.summary()))
    if survey.problems:
        num_repairable = sum(problem.is_repairable for problem in survey.problems)
        if num_repairable and not arguments.fix:
            advice = f"--fix would repair {num_repairable}, by dropping lines."
        else:
            advice = "Correct the lines above."
        raise InputError(f"{arguments.data} has {len(survey.problems)} problem(s). {advice}")
    print("No problems.")
