"""The `corpus` and `data` sections, which name the speech to train and test on."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat

from asrpipe.config.manifest import ManifestConfig
from asrpipe.config.section import AbsolutePath, OneOrMany, Section, Text, absolute
from asrpipe.layout import PUBLISHED_PREFIX

MAX_ROUNDS = 20


def _absolute_unless_published(model: str) -> str:
    return model if model.startswith(PUBLISHED_PREFIX) else str(absolute(model))


class CorpusConfig(Section):
    """The `corpus` section: a published corpus that asrpipe turns into data directories."""

    name: Literal["demo", "an4", "librispeech"] | None = None
    """A corpus that asrpipe can prepare. Leave it out for your own data directories."""
    root: AbsolutePath | None = None
    """The folder that holds the corpus in its published layout. Without it, the corpus is fetched into `cache_dir`."""
    url: Text | None = None
    """A mirror to download from, in place of the publisher's site."""


class DataConfig(ManifestConfig):
    """The `data` section: the training, dev and test sets, and how their audio is read."""

    train: Text
    """The training set, as a Kaldi data directory or a manifest. If `corpus.name` is set, a name without a `/` means a
    subset of that corpus."""
    dev: Text | None = None
    """The set for validation, and for choosing the LM weight and word penalty. Without it, a tenth of the training set
    is held out."""
    test: Annotated[list[Text], OneOrMany] = []
    """The sets to report on. A set without `text` is decoded but not scored."""
    channel: NonNegativeInt | None = None
    """The channel of multi-channel audio to use, counted from 0. Without it, such audio is refused."""
    allow_pipes: bool = True
    """Run the commands that scp files name, as Kaldi does. If false, they are refused."""
    max_seconds: PositiveFloat = 600.0
    """A longer training or dev utterance is refused: the memory of the loss grows with the square of its length."""
    clean: bool = False
    """Have a first model check the training set, drop or trim the utterances whose text is wrong, cut long recordings
    into utterances, and train again on the rest."""
    untranscribed: Annotated[list[Text], OneOrMany] = []
    """Sets for self-training. A first model transcribes them, and what it is sure of joins the training set."""
    teacher: Annotated[Text, AfterValidator(_absolute_unless_published)] | None = None
    """A trained, exported or `hf:` model that cleans and transcribes, so that no first model need be trained."""
    rounds: Annotated[int, Field(ge=1, le=MAX_ROUNDS)] = 1
    """How many times a new model is trained on what the one before it has cleaned and transcribed."""
    min_confidence: Annotated[float, Field(ge=0, le=1)] = 0.7
    """A stretch of `untranscribed` speech is trained on if the mean confidence of its words is at least this."""

    @property
    def has_rounds(self) -> bool:
        """Whether a model prepares the training set."""
        return self.clean or bool(self.untranscribed)
