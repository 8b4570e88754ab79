"""Writing systems without spaces between words: cutting their text into tokens, and joining the tokens again.

A token is what the pipeline treats as a word. With `text.split=words`, that is whatever stands between spaces.
"""

import re
from collections.abc import Collection, Iterable
from typing import Literal

Split = Literal["words", "characters", "mixed"]

NOISE_TAG = r"\[[^\[\]]+\]|<[^<>]+>|\{[^{}]+\}|\+\+[^+]+\+\+"  # [noise], <unk>, {laugh} or ++um++

# In these scripts, a character is a syllable or more.
_SYLLABIC = (
    "\u2e80-\u2fdf\u3001-\u303f"  # radicals; CJK punctuation and iteration marks
    "\u3040-\u312f\u31a0-\u31ff"  # kana and bopomofo
    "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\ua000-\ua4cf"  # Yi
    "\uff01-\uff0f\uff1a-\uff20\uff5b-\uff9f"  # full-width punctuation and half-width kana
)
# In these, it is a letter.
_ALPHABETIC = (
    "\u0e00-\u0fff"  # Thai, Lao and Tibetan
    "\u1000-\u109f\ua9e0-\ua9ff\uaa60-\uaa7f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf\uaa80-\uaadf"  # the Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese and Javanese
)
_UNSPACED = _SYLLABIC + _ALPHABETIC
_SPACE = r"\s\u200b"  # Thai and Khmer editors mark the ends of words with a zero-width space
_VARIATION_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"  # they only choose the shape of the character before

_UNSPACED_CHARACTER = re.compile(f"[{_UNSPACED}][{_VARIATION_SELECTORS}]?")
_ANY_CHARACTER = re.compile(f"[^{_SPACE}][{_VARIATION_SELECTORS}]?")
_TOKEN = {
    "characters": re.compile(f"{NOISE_TAG}|{_ANY_CHARACTER.pattern}"),
    "mixed": re.compile(f"{NOISE_TAG}|{_UNSPACED_CHARACTER.pattern}|[^{_SPACE}{_UNSPACED}]+"),
}
_LONGER_THAN_A_WORD = re.compile(f"[{_SYLLABIC}]{{6}}|[{_ALPHABETIC}]{{16}}")
_ONE_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]{{2,}}")


def tokens_of(word: str, split: Split) -> list[str]:
    """Cut what stands between two spaces into tokens. A noise tag stays whole."""
    return [word] if split == "words" else _TOKEN[split].findall(word)


def stands_alone(token: str, split: Split) -> bool:
    """Whether the token is a single character of the script, which needs no space to end it."""
    if split == "mixed":
        return bool(_UNSPACED_CHARACTER.fullmatch(token))
    return split == "characters" and bool(_TOKEN[split].fullmatch(token))


def join_tokens(tokens: Iterable[str], split: Split) -> str:
    """Write tokens as their script does: with a space only between two words of a script that has spaces."""
    text = ""
    for token in tokens:
        if text and not (stands_alone(text[-1], split) or stands_alone(token[0], split)):
            text += " "
        text += token
    return text


def looks_unspaced(transcripts: Collection[str]) -> bool:
    """Whether the "words" of most transcripts are whole phrases of a script without spaces."""
    phrases = (text for text in transcripts if not text.isascii())
    unspaced = sum(bool(_LONGER_THAN_A_WORD.search(text) or _ONE_UNSPACED_RUN.fullmatch(text)) for text in phrases)
    return unspaced > len(transcripts) / 2
