"""What word lists and grammars do to the errors and the speed of the released models, on one core.

usage: python tools/bench_word_lists.py DATA WORK [dev]

With `dev`, the dev sets take the place of the test sets.
"""

import random
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarking import use_cores
from recognition_data import RATE, System, read_set, released_systems

from asrpipe import Transcriber
from asrpipe.kaldi.tables import read_text
from asrpipe.markdown import table
from asrpipe.scoring.edits import align_words

LONG_LIST = 10_000
TIMED_UTTERANCES = 40
COMMAND_PAUSE = 2.0  # in seconds, so that no pause within a sentence ends its segment

ListOf = Callable[[str], list[str] | None]  # from an utterance's id


def error_rates(references: Mapping[str, list[str]], hypotheses: Mapping[str, list[str]], lists: Mapping) -> list[str]:
    """The WER of the words in each utterance's own list, of the others, and of all, as Le et al. (2021) count them."""
    errors: Counter[bool] = Counter()
    words: Counter[bool] = Counter()
    for key, reference in references.items():
        for edit in align_words(reference, hypotheses[key]):
            is_listed = (edit.reference or edit.hypothesis) in lists[key]
            words[is_listed] += edit.kind != "I"
            errors[is_listed] += edit.kind != "C"
    rates = [errors[True] / words[True], errors[False] / words[False], errors.total() / words.total()]
    return [f"{100 * rate:.2f}" for rate in rates]


def word_lists(references: Mapping[str, list[str]], lists: Mapping[str, list[str]]) -> dict[str, ListOf]:
    said = {word for key in references for word in references[key] if word in lists[key]}
    others = sorted({word for words in lists.values() for word in words} - said)
    long_list = [*sorted(said), *random.Random(0).sample(others, LONG_LIST - len(said))]
    return {"none": lambda key: None, "its own 100": lists.__getitem__, "one of 10,000": lambda key: long_list}


def measure_errors(model: Transcriber, folder: Path, lists: Mapping[str, list[str]]) -> None:
    audio, references = read_set(folder)
    rows = []
    for name, list_of in word_lists(references, lists).items():
        heard = {key: model.transcribe(audio[key], RATE, words=list_of(key)).text.split() for key in audio}
        rows.append([name, *error_rates(references, heard, lists)])
    print(table(["list", "listed words", "other words", "all"], rows))


def measure_times(model: Transcriber, folder: Path, lists: Mapping[str, list[str]]) -> None:
    """A model keeps its latest lists, so opening a stream takes the list, and `transcribe` then only decodes."""
    audio, references = read_set(folder)
    choices = word_lists(references, lists)
    model.transcribe(next(iter(audio.values())), RATE, words=["WARM UP"])
    taking: dict[str, list[float]] = {name: [] for name in choices}
    decoding = dict.fromkeys(choices, 0.0)
    for key in list(audio)[:: len(audio) // TIMED_UTTERANCES]:
        for name, list_of in choices.items():
            start = time.perf_counter()
            model.stream(words=list_of(key))
            taking[name].append(time.perf_counter() - start)
            start = time.perf_counter()
            model.transcribe(audio[key], RATE, words=list_of(key))
            decoding[name] += time.perf_counter() - start
    rows = [[name, f"{max(taking[name]):.2f}", f"{decoding[name] / decoding['none']:.2f}"] for name in choices]
    print(table(["list", "seconds to take it, at most", "time of decoding"], rows))


def measure_grammar(system: System, folder: Path) -> list[str]:
    """The grammar has half of the set's sentences. The others are speech outside it."""
    audio, references = read_set(folder)
    sentences = sorted({" ".join(words) for words in references.values()})
    allowed = set(random.Random(0).sample(sentences, len(sentences) // 2))
    model = Transcriber(system.exported(), threads=1, pause=COMMAND_PAUSE, grammar=sorted(allowed))
    outcomes: Counter[tuple[bool, str]] = Counter()
    for key, samples in audio.items():
        said, heard = " ".join(references[key]), model.transcribe(samples, RATE).text
        outcomes[said in allowed, "right" if heard == said else "wrong" if heard else "nothing"] += 1
    columns = [(True, "right"), (True, "nothing"), (True, "wrong"), (False, "nothing"), (False, "wrong")]
    return [system.checkpoint.stem, *(str(outcomes[column]) for column in columns)]


def main(data: Path, work: Path, on_dev: bool) -> None:
    systems = released_systems(data, work)
    sets = {name: system.dev if on_dev else system.test for name, system in systems.items()}
    model = Transcriber(systems["20k"].exported(), threads=1)
    use_cores(1)
    lists = read_text(data / f"LibriSpeech-biasing/{sets['20k'].name}.txt")
    measure_times(model, sets["20k"], lists)
    measure_errors(model, sets["20k"], lists)
    rows = [measure_grammar(systems[name], sets[name]) for name in ("flat", "20k")]
    print(table(["model", "inside: right", "nothing", "wrong", "outside: nothing", "a sentence"], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), on_dev="dev" in sys.argv[3:])
