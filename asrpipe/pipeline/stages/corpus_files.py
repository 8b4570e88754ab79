"""Part of stage 2: the files that a config names as `corpus:NAME`, such as a corpus's lexicon or LM."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asrpipe.config.section import CORPUS_FILE_PREFIX
from asrpipe.corpora.corpus import Corpus
from asrpipe.corpora.download import download
from asrpipe.errors import InputError
from asrpipe.files import link_or_copy, write_text
from asrpipe.fingerprints import source_fingerprint
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.data import add_data
from asrpipe.workflow.record import Inputs, hash_of
from asrpipe.workflow.task import Context, Task


class ConfiguredFile(NamedTuple):
    """A file that a config key names, or that a task makes on the key's behalf."""

    path: Path
    key: str
    made_by: Path | None = None  # the output that will hold it

    def check(self) -> None:
        if self.made_by is None and not self.path.is_file():
            raise InputError(f"{self.key}: there is no file {self.path}. Correct the path.")


@dataclass
class CorpusFile(Task):
    """A small file that is derived from the corpus itself."""

    stage = "lang"

    corpus: Corpus
    file_name: str
    data: Path  # whose task fetches the corpus

    def reads(self) -> list[Path]:
        return [self.data]

    def inputs(self) -> Inputs:
        return {self.file_name: hash_of(self.corpus.file_text(self.file_name))}

    def build(self, folder: Path, context: Context) -> None:
        write_text(folder / self.file_name, self.corpus.file_text(self.file_name))


@dataclass
class CorpusDownload(Task):
    """A file that is downloaded by itself. It may be large, so it is only linked."""

    stage = "lang"

    corpus: Corpus
    file_name: str

    @property
    def _download(self) -> Path:
        return self.corpus.download_path(self.file_name)

    def reads(self) -> list[Path]:
        return []

    @property
    def missing_download(self) -> str | None:
        return None if self._download.exists() else self.file_name

    def fetch(self, context: Context) -> None:
        with context.cache_lock(f"corpus-{self.corpus.config.name}"):
            if self.missing_download:
                download(self.corpus.url_of(self.file_name), self._download)

    def inputs(self) -> Inputs:
        return {self.file_name: hash_of(source_fingerprint(str(self._download)))}

    def build(self, folder: Path, context: Context) -> None:
        target = folder / self.file_name
        try:
            target.symlink_to(self._download)
        except OSError:  # Windows allows symbolic links only in developer mode
            link_or_copy(self._download, target)


def add_file(plan: Plan, value: str, key: str) -> ConfiguredFile:
    """The file that a key's value names. For a corpus's file, the task that provides it is added."""
    if not value.startswith(CORPUS_FILE_PREFIX):
        return ConfiguredFile(Path(value), key)
    if not plan.corpus:
        raise InputError(f"{key}: '{value}' is a file of a corpus, but corpus.name is not set. Give a path.")
    name = value.removeprefix(CORPUS_FILE_PREFIX)
    plan.corpus.check_file(name, key)
    folder = plan.folder.corpus_file(name)
    if name in plan.corpus.downloads:
        plan.tasks.add(CorpusDownload(folder, plan.corpus, name))
    else:
        plan.tasks.add(CorpusFile(folder, plan.corpus, name, add_data(plan, plan.training_sets["train"]).path))
    return ConfiguredFile(folder / name, key, folder)
