"""Stage 2: units and labels, and language models."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from asrpipe.audio import source_stamp
from asrpipe.corpora.corpus import Corpus
from asrpipe.corpora.download import download
from asrpipe.data.labels import NO_LABEL, write_strings
from asrpipe.errors import InputError, some_of
from asrpipe.files import split_fields, write_text
from asrpipe.kaldi.index import INDEX_VERSION
from asrpipe.kaldi.tables import read_rows, read_table
from asrpipe.lang.arpa import write_arpa
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.lexicon import UNKNOWN_WORDS, case_hint, read_lexicon
from asrpipe.lang.units import Units
from asrpipe.pipeline.record import Inputs, content, summarised
from asrpipe.pipeline.task import Context, Task
from asrpipe.progress import log

MAX_UNKNOWN_WORDS = 0.3  # of the training text, even where the lexicon can say <unk>


def require_file(path: Path, key: str, made_by_us: Path) -> None:
    if not path.is_relative_to(made_by_us) and not path.is_file():
        raise InputError(f"{key}: there is no file {path}. Correct the path.")


@dataclass
class CorpusFile(Task):
    """What a config names as `corpus:NAME`."""

    stage = "lang"

    corpus: Corpus
    name: str
    data: Path  # whose task fetches the corpus

    def inputs(self) -> Inputs:
        return {self.name: summarised(self.corpus.file_text(self.name))}

    def build(self, folder: Path, context: Context) -> None:
        write_text(folder / self.name, self.corpus.file_text(self.name))


@dataclass
class CorpusDownload(Task):
    """The same, for a file that may be large: it is only linked."""

    stage = "lang"

    corpus: Corpus
    name: str

    @property
    def must_fetch(self) -> bool:
        return not self.corpus.download_path(self.name).exists()

    def fetch(self, context: Context) -> None:
        with context.cache_lock(f"corpus-{self.corpus.config.name}"):
            if self.must_fetch:
                download(self.corpus.url_of(self.name), self.corpus.download_path(self.name))

    def inputs(self) -> Inputs:
        return {self.name: summarised(source_stamp(str(self.corpus.download_path(self.name))))}

    def build(self, folder: Path, context: Context) -> None:
        (folder / self.name).symlink_to(self.corpus.download_path(self.name))


@dataclass
class UnitsAndLabels(Task):
    stage = "lang"
    shared = True

    train_text: Path
    dev_text: Path
    lexicon: Path | None  # for phones
    subwords: int | None  # with neither, characters

    def check(self) -> None:
        if self.lexicon:
            require_file(self.lexicon, "lang.lexicon", self.path.parent)

    def inputs(self) -> Inputs:
        texts = {"training text": content(self.train_text), "dev text": content(self.dev_text), "index": INDEX_VERSION}
        return texts | {"lang.lexicon": self.lexicon and content(self.lexicon), "lang.subwords": self.subwords}

    def build(self, folder: Path, context: Context) -> None:
        counts = Counter(word for _, _, line in read_rows(self.train_text) for word in split_fields(line))
        if self.lexicon:
            units = Units.phones(read_lexicon(self.lexicon))
        else:
            units = Units.subwords(counts, self.subwords) if self.subwords else Units.characters(counts)
        self._report_unknown_words(counts, units)
        units.save(folder)
        for name, text in (("train", self.train_text), ("dev", self.dev_text)):
            rows = ((key, units.spell(split_fields(line))) for key, line in read_table(text).items())
            numbered = ((key, [units.numbers.get(symbol, NO_LABEL) for symbol in symbols]) for key, symbols in rows)
            write_strings(folder / f"labels.{name}", numbered)
        log.info("  %d %s units, with the blank", len(units.symbols), units.kind)

    def _report_unknown_words(self, counts: Counter[str], units: Units) -> None:
        if not (unknown := [word for word, _ in counts.most_common() if not units.pronunciations(word)]):
            return
        share = sum(counts[word] for word in unknown) / counts.total()
        problem = f"{self.lexicon} lacks {len(unknown)} word(s), {share:.1%} of the training text: {some_of(unknown)}."
        if share > MAX_UNKNOWN_WORDS:
            raise InputError(problem + (case_hint(unknown, units.lexicon) or " Add them, or use lang.units=char."))
        has_unk = any(word in units.lexicon for word in UNKNOWN_WORDS)
        log.warning("%s %s", problem, "They are trained as <unk>." if has_unk else "Their utterances are left out.")


@dataclass
class TrainedLm(Task):
    stage = "lang"
    shared = True

    text: Path
    order: int

    def inputs(self) -> Inputs:
        return {"training text": content(self.text), "lm_order": self.order}

    def build(self, folder: Path, context: Context) -> None:
        sentences = (split_fields(line) for _, _, line in read_rows(self.text))
        write_arpa(folder / "lm.arpa", *train_kneser_ney(sentences, self.order))
