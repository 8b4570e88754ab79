"""Sentences of advice, for the figures that have a usual cure.

Each rule looks at one decoder on one set, and yields a sentence for each thing that it finds.
"""

import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from asrpipe.config.decoders import DecoderConfig, GraphDecoderConfig, ScoreKind, SpellingDecoderConfig
from asrpipe.config.experiment import Config
from asrpipe.scoring.causes import Cause
from asrpipe.scoring.scored_set import ScoredSet
from asrpipe.scoring.wer import ErrorCounts

MIN_ERRORS = 10  # with fewer, their kinds say nothing
HIGH_UNKNOWN_RATE = 0.02  # of the reference words
NOTABLE_SHARE = 0.2  # of the errors
MOST = 0.6  # of the errors
MIN_SPEAKER_GAP = 20  # points of WER above the other speakers
_GRID_AXES = (("LM weight", "lm_weight", "lm_weights"), ("word penalty", "word_penalty", "word_penalties"))

Finding = tuple[object, str]
"""A topic, and the sentences about it. A topic that comes up on several sets is mentioned for the first only."""


def advise(rows: Iterable[ScoredSet], vocabulary_cures: Mapping[str, str]) -> list[str]:
    """The advice on all the results. `vocabulary_cures` has the `vocabulary_cure` of each decoder, by its name."""
    advice: dict[object, str] = {}
    for row in rows:
        findings = list(_mismatches(row))
        if not any(mismatch.is_widespread for mismatch in row.mismatches):  # else the other figures are misleading
            findings += _unknown_words(row, vocabulary_cures[row.decoder])
            findings += _weights_at_edge(row)
            findings += _one_kind_of_error(row)
            findings += _outlying_speaker(row)
        for topic, sentences in findings:
            advice.setdefault(topic, sentences)
    return list(advice.values())


def mismatch_advice(rows: Iterable[ScoredSet]) -> list[str]:
    """Only the advice on differences of form, which make an error rate itself misleading."""
    return list(dict(finding for row in rows for finding in _mismatches(row)).values())


def _mismatches(row: ScoredSet) -> Iterator[Finding]:
    for mismatch in row.mismatches:
        finding = f"The hypotheses and the references of {row.set_name} differ in {mismatch.what}."
        cure = f"To ignore that, run 'asrpipe evaluate' with text.{mismatch.setting}."
        yield (row.set_name, mismatch.what), f"{finding} {cure}"


def vocabulary_cure(name: str, decoder: DecoderConfig, config: Config, unit_kind: str, counts_characters: bool) -> str:
    """How this decoder can be made to write more words.

    `unit_kind` is that of the units which spell them, and `counts_characters` whether they are single characters.
    """
    if isinstance(decoder, SpellingDecoderConfig):
        if decoder.lexicon:
            return f"Add them to decoders.{name}.lexicon."
        return f"Let it spell new words by giving decoders.{name}.unknown_penalty a value."
    if not isinstance(decoder, GraphDecoderConfig):
        return "Add them to its vocabulary."
    lang = config.lang
    if decoder.graph or (decoder.follows_lang and lang.graph):
        return "Build its graph from a lexicon and an LM that have them."
    has_given_lm = decoder.lm or (decoder.follows_lang and lang.lm)
    more_words = "Give it an LM that has them" if has_given_lm else "Give the LM more text in lang.lm_text"
    if unit_kind == "phone":
        return f"{more_words}, and add their pronunciations to lang.lexicon."
    if counts_characters:
        return f"{more_words}. A character that no training transcript has also needs transcribed speech."
    if unit_kind == "char" and not (has_given_lm or decoder.rescore_lm):
        return f"{more_words}, or let it spell new words with lang.lm_units=subword."
    if config.score_kind is ScoreKind.SPELLINGS:
        return f"{more_words}, or use a decoder of type prefix, which can spell new words."
    return f"{more_words}."


def _unknown_words(row: ScoredSet, wider_vocabulary: str) -> Iterator[Finding]:
    more_data = "More transcribed speech helps most, and so does more text for an LM, in lang.lm_text."
    cases = [
        (Cause.OUTSIDE_VOCABULARY, "outside its vocabulary", wider_vocabulary),
        (Cause.UNSEEN, "that training never saw", more_data),
    ]
    for cause, problem, cure in cases:
        if cause not in row.by_cause:
            continue
        words, errors, _ = row.by_cause[cause]
        rate = words / row.total.words
        share = errors / max(row.total.errors, 1)
        # A word that can be written is a problem only if it is wrong more often than the others are.
        is_to_blame = cause is Cause.OUTSIDE_VOCABULARY or share > rate
        if rate >= HIGH_UNKNOWN_RATE and share >= NOTABLE_SHARE and is_to_blame:
            finding = f"{share:.0%} of the errors of {row.decoder} on {row.set_name} are on words {problem}"
            topic = (cause, row.decoder) if cause is Cause.OUTSIDE_VOCABULARY else cause
            yield topic, f"{finding}, which are {rate:.0%} of all the words. {cure}"


def _weights_at_edge(row: ScoredSet) -> Iterator[Finding]:
    """As when the grid is widened, an edge matters only if it is better than every point off it."""
    if not row.total.errors:
        return
    for axis, (name, field, key) in enumerate(_GRID_AXES):
        values = [point[axis] for point in row.sweep]
        if len(set(values)) < 2:
            continue
        chosen = row.weights[field]
        best_there = min(point[2] for point in row.sweep if point[axis] == chosen)
        best_elsewhere = min(point[2] for point in row.sweep if point[axis] != chosen)
        if chosen in (min(values), max(values)) and best_there < best_elsewhere:
            direction = "lower" if chosen == min(values) else "higher"
            finding = f"The {name} chosen for {row.decoder}, {chosen:g}, is at the edge of its grid."
            yield (row.decoder, key), f"{finding} Try {direction} values in decoders.{row.decoder}.{key}."


def _one_kind_of_error(row: ScoredSet) -> Iterator[Finding]:
    total = row.total
    cases = [
        ("deletions", total.deletions, "The model may need more train.epochs, or the audio may be cut short."),
        ("insertions", total.insertions, "The audio may hold speech or noise that its transcripts leave out."),
    ]
    for kind, count, cure in cases:
        if total.errors >= MIN_ERRORS and count >= MOST * total.errors:
            finding = f"{count / total.errors:.0%} of the errors of {row.decoder} on {row.set_name} are {kind}."
            yield kind, f"{finding} {cure}"


def _outlying_speaker(row: ScoredSet) -> Iterator[Finding]:
    """The speaker with the most errors, if their WER is twice that of the others and far above it."""
    by_speaker: dict[str, ErrorCounts] = defaultdict(ErrorCounts)
    for utterance, counts in row.by_utterance.items():
        by_speaker[row.speakers[utterance]] += counts
    speaker = max(by_speaker, key=lambda name: by_speaker[name].errors)
    own = by_speaker.pop(speaker)
    others = sum(by_speaker.values(), ErrorCounts())
    if own.errors < MIN_ERRORS or own.sentences < 2 or not own.words or not others.words:
        return
    if own.percent >= max(2 * others.percent, others.percent + MIN_SPEAKER_GAP):
        finding = (
            f"The speaker {reprlib.repr(speaker)} of {row.set_name} has an error rate of {own.percent:.0f}% with "
            f"{row.decoder}, and the others have {others.percent:.0f}%."
        )
        yield (row.set_name, speaker), f"{finding} Listen for a faulty recording or wrong transcripts."
