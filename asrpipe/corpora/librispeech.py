"""LibriSpeech (Panayotov, Chen, Povey and Khudanpur; CC BY 4.0), from OpenSLR 12, 31 (mini) and 11 (LMs)."""

from collections.abc import Iterator
from pathlib import Path

from asrpipe.corpora.corpus import Corpus, Utterance, find_audio
from asrpipe.corpora.download import fetch_archive
from asrpipe.files import single_spaced
from asrpipe.kaldi.tables import read_rows

URL = "https://www.openslr.org/resources"
ARCHIVES = {  # the OpenSLR resource, and the published MD5 sum
    "train-clean-5": (31, "5df7d4e78065366204ca6845bb08f490"),
    "dev-clean-2": (31, "6d7ab67ac6a1d2c993d050e16d61080d"),
    "train-clean-100": (12, "2a93770f6d5c6c964bc36631d331a522"),
    "train-clean-360": (12, "c0e676e450a7ff2f54aeade5171606fa"),
    "train-other-500": (12, "d1a0fd59409feb2c614ce4d30c387708"),
    "dev-clean": (12, "42e2234ba48799c1f50f24a7926300a1"),
    "dev-other": (12, "c8d0bcc9cca99d4f8b62fcc847357931"),
    "test-clean": (12, "32fa31d27d2e1cad72775fee3f4849a9"),
    "test-other": (12, "fb5a50374b501bb3bac4815ee91d3135"),
}
_LM_RESOURCE = 11
_TRANSCRIPTS = "*/*/*.trans.txt"  # in SPEAKER/CHAPTER/, beside the audio


class LibriSpeech(Corpus):
    """The LibriSpeech and Mini LibriSpeech corpora of read audiobooks, with their published lexicon and LMs."""

    downloads = (
        "librispeech-lexicon.txt",
        "3-gram.pruned.3e-7.arpa.gz",
        "3-gram.pruned.1e-7.arpa.gz",
        "3-gram.arpa.gz",
        "4-gram.arpa.gz",
    )

    def url_of(self, name: str) -> str:
        return self._resource_url(_LM_RESOURCE, name)

    def _resource_url(self, resource: int, name: str) -> str:
        base_url = (self.config.url or URL).rstrip("/")
        return f"{base_url}/{resource}/{name}"

    @property
    def _root(self) -> Path:
        """The folder that holds the subsets. `corpus.root` may name the LibriSpeech folder or its parent."""
        root = self.config.root or self.cache_folder
        return root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root

    def subsets(self) -> list[str]:
        if not self.config.root:
            return list(ARCHIVES)
        return sorted(folder.name for folder in self._root.iterdir() if any(folder.glob(_TRANSCRIPTS)))

    def folder(self, subset: str) -> Path:
        return self._root / subset

    def fetch(self, subset: str) -> None:
        resource, md5 = ARCHIVES[subset]
        url = self._resource_url(resource, f"{subset}.tar.gz")
        fetch_archive(url, f"LibriSpeech/{subset}", self.folder(subset), md5)

    def utterances(self, subset: str) -> Iterator[Utterance]:
        for transcript in self.folder(subset).glob(_TRANSCRIPTS):
            chapter = str(transcript.parent)  # a Path for each utterance would take longer than all the rest
            for number, utterance, text in read_rows(transcript):
                audio = find_audio(f"{chapter}/{utterance}", f"{transcript}:{number}")
                speaker = utterance.partition("-")[0]
                yield Utterance(utterance, speaker, audio, single_spaced(text))
