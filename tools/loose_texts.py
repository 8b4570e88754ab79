"""Long recordings made of a LibriSpeech set's chapters, with transcripts that are spoiled at known places."""

import random
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from recognition_data import RATE, read_set

from asrpipe.kaldi.tables import write_table

SENTENCE_SHARE = 0.05  # that is dropped. As many foreign ones are inserted


class Chapter(NamedTuple):
    """Utterances that are joined with no pause but their own."""

    name: str
    samples: np.ndarray
    sentences: list[list[str]]

    @property
    def words(self) -> list[str]:
        return [word for sentence in self.sentences for word in sentence]


class SpoiledText(NamedTuple):
    """A transcript, and for each of its words the number of the spoken word that it rightly stands for, if any."""

    words: list[str]
    sources: list[int | None]


def chapters_of(folder: Path) -> list[Chapter]:
    audio, text = read_set(folder)
    chapters = []
    for name, group in groupby(sorted(audio), key=lambda key: key.rpartition("-")[0]):
        keys = list(group)
        chapters.append(Chapter(name, np.concatenate([audio[key] for key in keys]), [text[key] for key in keys]))
    return chapters


def spoil(chapters: list[Chapter], seed: int, changed_share: float) -> dict[str, SpoiledText]:
    """Drop and insert sentences, and replace words by others, which are drawn as often as the text has them."""
    chance = random.Random(seed)
    all_words = [word for chapter in chapters for word in chapter.words]

    def spoiled_words(chapter: Chapter) -> Iterator[tuple[str, int | None]]:
        foreign = [sentence for other in chapters if other is not chapter for sentence in other.sentences]
        first = 0
        for sentence in chapter.sentences:
            if chance.random() < SENTENCE_SHARE:
                yield from ((word, None) for word in chance.choice(foreign))
            if chance.random() >= SENTENCE_SHARE:
                for number, word in enumerate(sentence, first):
                    written = chance.choice(all_words) if chance.random() < changed_share else word
                    yield written, number if written == word else None
            first += len(sentence)

    texts = {chapter.name: list(spoiled_words(chapter)) for chapter in chapters}
    return {
        name: SpoiledText([word for word, _ in pairs], [source for _, source in pairs]) for name, pairs in texts.items()
    }


def write_data_dir(folder: Path, chapters: list[Chapter], texts: dict[str, list[str]]) -> Path:
    """The audio goes beside the folder, where its siblings can share it."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {chapter.name: folder.parent / f"{chapter.name}.wav" for chapter in chapters}
    for chapter in chapters:
        if not paths[chapter.name].exists():
            soundfile.write(paths[chapter.name], chapter.samples, RATE)
    write_table(folder / "wav.scp", paths)
    write_table(folder / "text", {name: " ".join(words) for name, words in texts.items()})
    return folder
