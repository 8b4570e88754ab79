"""What `asrpipe align` writes: CTM files, TextGrids, subtitles, and the places that do not fit."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote

from asrpipe.alignment.times import Interval, textgrid
from asrpipe.decoding.ctm import ctm_line
from asrpipe.files import digest
from asrpipe.lang.scripts import Split
from asrpipe.recognition.aligned_text import AlignedText, Misfit
from asrpipe.recognition.formats import ONE_FILE_PER_RECORDING, formatter
from asrpipe.recognition.segmenters import DEFAULT_PAUSE
from asrpipe.recognition.transcript import Transcript, TranscriptSegment, Word
from asrpipe.recognition.written_text import is_punctuation

WORDS_CTM = "words.ctm"
PHONES_CTM = "phones.ctm"
MISFITS = "misfits.txt"
MAX_FILE_NAME_BYTES = 200
_SENTENCE_ENDS = tuple(".?!\N{IDEOGRAPHIC FULL STOP}\N{DEVANAGARI DANDA}\N{ARABIC QUESTION MARK}")


def write_alignments(aligned: Iterable[tuple[str, AlignedText]], folder: Path, split: Split) -> int:
    """Write each utterance as it comes. Returns the number of misfits."""
    num_misfits = 0
    for name in ("textgrid", "subtitles"):
        (folder / name).mkdir()
    with ExitStack() as stack:
        files = {name: stack.enter_context(open(folder / name, "wb")) for name in (WORDS_CTM, PHONES_CTM, MISFITS)}
        for key, text in aligned:
            words = text.words()
            phones = [phone for token in text.tokens for phone in token.phones]
            files[WORDS_CTM].write(_encoded(ctm_line(key, w.start, w.end, w.word, w.confidence) for w in words))
            files[PHONES_CTM].write(_encoded(ctm_line(key, *phone) for phone in phones))
            files[MISFITS].write(_encoded(misfit_line(key, misfit) for misfit in text.misfits))
            num_misfits += len(text.misfits)

            tiers = {"words": [Interval(word.start, word.end, word.word) for word in words], "phones": phones}
            new_file(folder / "textgrid", key, "TextGrid").write_bytes(textgrid(tiers, text.seconds).encode())
            transcript = Transcript.of(list(_sentences(text, split)), text.seconds, channel=None)
            for name in ONE_FILE_PER_RECORDING:
                lines = formatter(name)(key, Path(), [transcript])
                new_file(folder / "subtitles", key, name).write_bytes(_encoded(lines))
    if not num_misfits:
        (folder / MISFITS).unlink()
    return num_misfits


def misfit_line(key: str, misfit: Misfit) -> str:
    return f"{key} {misfit.start:.2f} {misfit.end:.2f} {misfit.kind} {misfit.text}".rstrip()


def _sentences(text: AlignedText, split: Split) -> Iterator[TranscriptSegment]:
    """The timed words, cut at pauses and after sentences. Punctuation that stands alone joins the word before it."""
    timed = text.words_by_number()
    words: list[Word] = []
    for number, written in enumerate(text.written):
        word = timed.get(number)
        if word and words and (word.start - words[-1].end >= DEFAULT_PAUSE or words[-1].word.endswith(_SENTENCE_ENDS)):
            yield TranscriptSegment(words, split)
            words = []
        if word:
            words.append(word)
        elif number - 1 in timed and is_punctuation(written):
            space = " " if split == "words" else ""
            words[-1] = replace(words[-1], word=words[-1].word + space + written)
    if words:
        yield TranscriptSegment(words, split)


def _encoded(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def remove_files_of(key: str, folder: Path) -> None:
    """Those of an earlier run must not outlast one in which the utterance has failed."""
    (folder / f"textgrid/{_file_stem(key)}.TextGrid").unlink(missing_ok=True)
    for suffix in ONE_FILE_PER_RECORDING:
        (folder / f"subtitles/{_file_stem(key)}.{suffix}").unlink(missing_ok=True)


def new_file(folder: Path, key: str, suffix: str) -> Path:
    """A new file for an id. On Windows and macOS, another id that differs only in letter case may have its name."""
    path = folder / f"{_file_stem(key)}.{suffix}"
    return folder / f"{path.stem[:40]}-{digest(key)}.{suffix}" if path.exists() else path


def _file_stem(key: str) -> str:
    """Unsafe characters are percent-encoded, so that an id such as ../x leads nowhere."""
    name = "".join(character if character.isalnum() else quote(character, safe="") for character in key)
    if name.startswith("."):
        name = "%2E" + name[1:]
    return name if len(name.encode()) <= MAX_FILE_NAME_BYTES else f"{name[:40]}-{digest(key)}"
