"""Learn letter-to-sound rules from a lexicon, and add the words that it lacks.

WORDS is a list of words, or any text. OUT has the lines of LEXICON as they are, and then the guessed ones.

example: asrpipe lexicon extend lexicon.txt data/train/text lexicon_extended.txt --keyed
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import refuse_overwriting
from asrpipe.errors import InputError, some_of
from asrpipe.files import read_lines, split_fields, write_lines
from asrpipe.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("action", choices=["extend"])
    add("lexicon", type=Path, metavar="LEXICON")
    add("words", type=Path, metavar="WORDS")
    add("out", type=Path, metavar="OUT")
    add("--keyed", action="store_true", help="WORDS is a Kaldi text file, with an id on each line")


def execute(arguments: Namespace) -> None:
    from asrpipe.lang.letter_to_sound import LetterToSound, is_spoken, lexicon_lines
    from asrpipe.lang.lexicon import has_probabilities, read_lexicon

    refuse_overwriting(arguments.out, [arguments.lexicon, arguments.words])
    lexicon = read_lexicon(arguments.lexicon)
    first_field = 1 if arguments.keyed else 0
    words = {word for _, line in read_lines(arguments.words) for word in split_fields(line)[first_field:]}
    if not words:
        raise InputError(f"{arguments.words}: there are no words in it. Write one on each line.")
    missing = sorted(filter(is_spoken, words - lexicon.keys()))
    guesses = LetterToSound(lexicon).guess(missing)
    if failed := [word for word in missing if word not in guesses]:
        message = "%d word(s) have letters that occur nowhere in the lexicon, so they are left out: %s"
        log.warning(message, len(failed), some_of(failed, 20))
    new_lines = lexicon_lines(guesses, with_probabilities=has_probabilities(arguments.lexicon))
    write_lines(arguments.out, [*(line for _, line in read_lines(arguments.lexicon)), *new_lines])
    print(f"Wrote {arguments.out}: {len(lexicon)} words of the lexicon, and then {len(guesses)} that are guessed")
