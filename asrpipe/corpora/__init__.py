"""Published corpora as data directories. Nothing outside this package knows a particular corpus."""

from pathlib import Path

from asrpipe.config.data import CorpusConfig
from asrpipe.corpora.an4 import An4
from asrpipe.corpora.corpus import Corpus
from asrpipe.corpora.demo import Demo
from asrpipe.corpora.librispeech import LibriSpeech

CORPORA: dict[str, type[Corpus]] = {"an4": An4, "demo": Demo, "librispeech": LibriSpeech}


def open_corpus(config: CorpusConfig, cache_dir: Path) -> Corpus | None:
    """The corpus that the config names, or None if it names none. Nothing is downloaded yet."""
    if not config.name:
        return None
    corpus_class = CORPORA[config.name]
    return corpus_class(config, cache_dir / "corpora" / config.name)
