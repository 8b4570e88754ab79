"""Reading references and hypotheses, with the options for it that `score` and `compare` share."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from asrpipe.cli.arguments import add_overrides
from asrpipe.lang.scripts import looks_unspaced
from asrpipe.progress import log
from asrpipe.scoring.transcripts import as_characters, check_scorable, read_transcripts
from asrpipe.scoring.wer import CER, WER, Measure, Transcripts

if TYPE_CHECKING:
    from asrpipe.config.text import TextConfig

_REFERENCES_SAMPLED = 200


def add_transcript_options(parser: ArgumentParser, formats: Sequence[str] = ("auto", "text", "trn")) -> None:
    add_overrides(parser, "case=upper punctuation=remove map=FILE: the config's text section")
    unit = parser.add_mutually_exclusive_group()
    unit.add_argument("--cer", action="store_true", help="count characters, without the spaces")
    unit.add_argument("--per", type=Path, metavar="LEXICON", help="count phones: words are spelled with this lexicon")
    parser.add_argument("--format", choices=formats, default="auto", help="of the files, if their names do not tell")


def chosen_measure(arguments: Namespace) -> Measure:
    """The labels of the output. Phones are labelled as words, as in Kaldi's recipes."""
    return CER if arguments.cer else WER


def read_for_scoring(arguments: Namespace, reference_path: Path, *hypothesis_paths: Path) -> list[Transcripts]:
    """The references and then each system's hypotheses, in the units that are counted: words, characters or phones."""
    paths = (reference_path, *hypothesis_paths)
    texts: list[Transcripts] = [read_transcripts(path, arguments.format) for path in paths]
    if arguments.overrides or arguments.per:  # only if needed, since its imports take longer than all the scoring
        texts = _normalise_all(texts, arguments)
    references, *systems = texts
    for path, hypotheses in zip(hypothesis_paths, systems, strict=True):
        check_scorable(references, hypotheses, path)
    if arguments.cer:
        return [as_characters(text) for text in texts]
    if looks_unspaced([" ".join(words) for words in islice(references.values(), _REFERENCES_SAMPLED)]):
        log.warning(
            "%s has no spaces between its words, so each phrase counts as one word. Add --cer, or split=mixed",
            reference_path,
        )
    return texts


def text_config_of(arguments: Namespace) -> "TextConfig":
    from asrpipe.config.layers import override_layer
    from asrpipe.config.text import TextConfig
    from asrpipe.config.validation import validate

    settings = [override.removeprefix("text.") for override in arguments.overrides]
    return validate(TextConfig, [override_layer(settings)])


def _normalise_all(texts: list[Transcripts], arguments: Namespace) -> list[Transcripts]:
    """Apply the text settings, and with --per turn words into phones. The references come first in `texts`."""
    from asrpipe.lang.lexicon import read_lexicon
    from asrpipe.lang.normalise import Normaliser
    from asrpipe.lang.units import Units
    from asrpipe.scoring.phones import as_phones

    normalise = Normaliser(text_config_of(arguments))
    if arguments.per:
        units = Units.phones(read_lexicon(arguments.per))
        references, *systems = texts
        reference_phones = as_phones(references, units, normalise, may_be_phones=False)
        system_phones = [as_phones(hypotheses, units, normalise, may_be_phones=True) for hypotheses in systems]
        return [reference_phones, *system_phones]
    return [{utterance: normalise(words) for utterance, words in text.items()} for text in texts]
