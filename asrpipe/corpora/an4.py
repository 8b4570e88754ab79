"""Carnegie Mellon University's AN4: people spelling names and addresses."""

from collections.abc import Iterator
from pathlib import Path

from asrpipe.corpora.corpus import Corpus, Utterance, find_audio
from asrpipe.corpora.download import fetch_archive
from asrpipe.errors import InputError
from asrpipe.files import open_input, read_lines, split_fields, text_lines
from asrpipe.lang.lexicon import format_lexicon, read_lexicon

URL = "https://github.com/cmusphinx/an4/archive"
COMMIT = "b567d132f43304e70a2b2eca6077f22255311812"

# AN4 has no dev set. These are every ninth of the 74 training speakers in alphabetical order, from the fifth.
DEV_SPEAKERS = frozenset({"ffmm", "fmjd", "mblw", "mdmc", "mjbh", "mmaf", "mrab", "msmn"})


class An4(Corpus):
    """The AN4 corpus, with its lexicon and its LM. The dev set is taken out of the published training set."""

    files = ("lexicon.txt", "an4.lm")

    def subsets(self) -> list[str]:
        root = self.config.root
        if root and not (root / "etc/an4_train.fileids").exists():
            return []
        return ["train", "dev", "test"]

    def folder(self, subset: str) -> Path:
        return self.config.root or self.cache_folder / "an4"

    def fetch(self, subset: str) -> None:
        base_url = (self.config.url or URL).rstrip("/")
        fetch_archive(f"{base_url}/{COMMIT}.tar.gz", f"an4-{COMMIT}", self.folder(subset))

    def utterances(self, subset: str) -> Iterator[Utterance]:
        root = self.folder(subset)
        published_set = "test" if subset == "test" else "train"
        transcription = root / f"etc/an4_{published_set}.transcription"
        file_ids = root / f"etc/an4_{published_set}.fileids"
        texts = _read_transcription(transcription)
        for number, file_id in read_lines(file_ids):  # such as an4_clstk/fcaw/an406-fcaw-b
            place = f"{file_ids}:{number}"
            name = Path(file_id).name
            speaker = Path(file_id).parent.name
            if name not in texts:
                raise InputError(f"{place}: {name} is not in {transcription}. Get a whole copy of AN4.")
            if _subset_of(speaker, published_set) == subset:
                audio = find_audio(root / "wav" / file_id, place)
                # The speaker goes first, as in Kaldi's recipe: an406-fcaw-b becomes fcaw-an406-b.
                name_without_speaker = name.replace(f"-{speaker}", "")
                yield Utterance(f"{speaker}-{name_without_speaker}", speaker, audio, texts[name])

    def file_text(self, name: str) -> str:
        etc = self.folder("train") / "etc"
        if name == "an4.lm":
            with open_input(etc / name) as file:  # not by read_lines, which is for tables and refuses an LM
                return "".join(text_lines(file, etc / name))
        lexicon = read_lexicon(etc / "an4.dic")
        lexicon["A"] = {("EY",): 1.0}  # an4.dic puts the article first, but here A is always the letter
        lexicon["OH"] = {("OH",): 1.0}  # the digit gets a unit of its own, which context tells from the letter O
        return "\n".join(format_lexicon(lexicon)) + "\n"


def _subset_of(speaker: str, published_set: str) -> str:
    if published_set == "train" and speaker in DEV_SPEAKERS:
        return "dev"
    return published_set


def _read_transcription(path: Path) -> dict[str, str]:
    """The text of each recording by its name, from lines such as `<s> YES </s> (an251-fash-b)`."""
    texts = {}
    for _, line in read_lines(path):
        *words, name = split_fields(line)
        texts[name.strip("()")] = " ".join(word for word in words if word not in ("<s>", "</s>"))
    return texts
