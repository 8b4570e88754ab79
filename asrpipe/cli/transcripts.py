"""What `score` and `compare` share: how references and hypotheses are read."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from asrpipe.cli.arguments import add_overrides
from asrpipe.scoring.transcripts import read_transcripts
from asrpipe.scoring.wer import Transcripts, as_characters, check_scorable


def add_transcript_options(parser: ArgumentParser) -> None:
    add_overrides(parser, "case=upper punctuation=remove map=FILE: the config's text section")
    unit = parser.add_mutually_exclusive_group()
    unit.add_argument("--cer", action="store_true", help="count characters, without the spaces")
    unit.add_argument("--per", type=Path, metavar="LEXICON", help="count phones: words are spelled with this lexicon")
    parser.add_argument("--format", choices=["auto", "text", "trn"], default="auto", help="Kaldi text, or sclite trn")


def read_all(arguments: Namespace, reference: Path, *hypotheses: Path) -> list[Transcripts]:
    """In the units that are counted."""
    texts: list[Transcripts] = [read_transcripts(path, arguments.format) for path in (reference, *hypotheses)]
    if arguments.overrides or arguments.per:  # these imports take longer than all the scoring
        texts = _normalised(texts, arguments)
    for path, text in zip(hypotheses, texts[1:], strict=True):
        check_scorable(texts[0], text, path)
    return list(map(as_characters, texts)) if arguments.cer else texts


def _normalised(texts: list[Transcripts], arguments: Namespace) -> list[Transcripts]:
    from asrpipe.config.layers import override_layer
    from asrpipe.config.text import TextConfig
    from asrpipe.config.validation import validate
    from asrpipe.lang.lexicon import read_lexicon
    from asrpipe.lang.normalise import Normaliser
    from asrpipe.lang.units import Units
    from asrpipe.scoring.phones import as_phones

    settings = [override.removeprefix("text.") for override in arguments.overrides]
    normalise = Normaliser(validate(TextConfig, [override_layer(settings)]))
    if arguments.per:
        units = Units.phones(read_lexicon(arguments.per))
        return [as_phones(text, units, normalise, may_be_phones=text is not texts[0]) for text in texts]
    return [{key: normalise(words) for key, words in text.items()} for text in texts]
