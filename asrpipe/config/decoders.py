"""The `decoders` section. Each type of decoder has keys of its own, and says which kinds of scores it takes."""

from enum import Enum
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from asrpipe.config.choice import PluginConfig, one_of
from asrpipe.config.model import ModelConfig
from asrpipe.config.section import AbsolutePath, FileName, Name, OneOrMany, Section, Text
from asrpipe.errors import nearest

LmWeights = Annotated[list[PositiveFloat], OneOrMany, Field(min_length=1)]
WordPenalties = Annotated[list[float], OneOrMany, Field(min_length=1)]

HYBRID_DEFAULTS: dict[str, Any] = {
    "beam": 13.0,
    "caution": 2.0,
    "lattice_beam": 6.0,
    "lm_weights": [4, 5, 6, 7, 8, 10, 12],
    "word_penalties": [-1.0, -0.5, 0.0, 0.5, 1.0],
}
CHAIN_DEFAULTS: dict[str, Any] = {"beam": 15.0, "lattice_beam": 8.0, "lm_weights": [0.5, 0.7, 1, 1.4, 2, 2.8, 4]}
"""They replace a hybrid's, for a model that was trained on a Kaldi chain model's alignments."""
_LATER_KEYS = ("tune_on", "mbr", "neural_lm", "neural_nbest", "neural_share")
_GRID_WITHOUT_LM: dict[str, Any] = {"lm_weights": [1.0], "word_penalties": [0.0]}


class ScoreKind(Enum):
    """What the columns of a head's scores stand for."""

    SPELLINGS = "CTC scores of characters or subwords"
    PHONES = "CTC scores of phones"
    HMM_STATES = "frame-level scores of HMM states"


class DecoderConfig(Section):
    """The base of every decoder's section."""

    takes: ClassVar[frozenset[ScoreKind]] = frozenset(ScoreKind)
    folder_keys: ClassVar[frozenset[str]] = frozenset()
    """The keys that say what goes into its folder. The others say how it is searched."""
    implementation: ClassVar[str]
    """The import path of the Decoder. It is imported only when it is needed, since the searches load slowly."""

    type: str

    @model_validator(mode="before")
    @classmethod
    def _without_keys_of_other_types(cls, keys: Any) -> Any:
        """Configs may hold such keys, and those that release 0.1 stored list all of them. Loading warns of them."""
        if not isinstance(keys, dict) or issubclass(cls, PluginConfig):
            return keys
        foreign = BUILT_IN_KEYS - cls.model_fields.keys()
        for key, owner in (("graph", "graph"), ("rescore_lm", "graph"), ("lexicon", "prefix")):
            if key in foreign and keys.get(key):
                raise ValueError(f"{key} is for type {owner}, not {keys.get('type', 'graph')}. Leave it out")
        return {key: value for key, value in keys.items() if key not in foreign}

    @property
    def class_path(self) -> str:
        return self.implementation

    def search_settings(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(self.folder_keys))

    def check_scores(self, kind: ScoreKind) -> None:
        """Raise a ValueError unless this decoder can search such scores."""
        if kind not in self.takes:
            raise ValueError(f"the type {self.type} cannot search the first head's {kind.value}. Use type graph")

    def gives_phones(self, kind: ScoreKind) -> bool:
        """Whether its hypotheses are strings of phones, not of words."""
        return False

    def searched_head(self, model: ModelConfig) -> str:
        """The name of the head whose scores it takes. It raises a ValueError if the model has no such head."""
        return model.main_head_name


class GreedyDecoderConfig(DecoderConfig):
    """Takes each frame's best class. It has no keys."""

    takes = frozenset({ScoreKind.SPELLINGS, ScoreKind.PHONES})
    implementation = "asrpipe.decoding.greedy.GreedyDecoder"

    type: Literal["greedy"] = "greedy"

    def gives_phones(self, kind: ScoreKind) -> bool:
        return kind is ScoreKind.PHONES


class TunedDecoderConfig(DecoderConfig):
    """The base for decoders that have a folder in the experiment, and weights that are chosen on the dev set."""

    reweights_cheaply: ClassVar[bool] = False
    """Whether one search serves for all weights, so that trying them is not worth a cluster's jobs."""

    lm_weights: LmWeights = [0.2, 0.3, 0.45, 0.7, 1.0, 1.4]
    """The LM weights to try on dev. With three or more, the grid widens while its edge is best."""
    word_penalties: WordPenalties = [-2.0, -1.0, 0.0, 1.0, 2.0]
    """The costs per word to try on dev. As in Kaldi, the LM weight scales them too."""
    tune_on: Literal["wer", "cer"] = "wer"
    """The error rate on dev that the weights are chosen by. Where most words are wrong, only `cer` tells them apart."""
    caution: NonNegativeFloat = 0.0
    """The dev errors that each step from the grid's middle must save. It keeps a small dev set, or one that the LM has
    seen, from choosing extreme weights, and hardly matters on a large one."""
    nbest: NonNegativeInt = 0
    """Also write this many distinct hypotheses for each utterance."""

    def search_settings(self) -> dict[str, Any]:
        settings = super().search_settings()
        settings.pop("look_ahead", None)  # only transcribing uses it
        # A later key at its default is left out, as in the records from before it, whose decodes stay valid.
        changed = self.model_dump(exclude_defaults=True)
        return {key: value for key, value in settings.items() if key in changed or key not in _LATER_KEYS}


class LmDecoderConfig(TunedDecoderConfig):
    """The base for the beam searches with an n-gram LM."""

    folder_keys = frozenset({"lm", "lm_order", "graph", "rescore_lm", "lexicon"})

    lm: FileName | None = None
    """An ARPA file. The default is `lang.lm`."""
    lm_order: Annotated[int, Field(ge=0, le=9)] | None = None
    """Train an LM of this order on the training text, whatever `lang.lm` is. Except for a graph, 0 means no LM."""
    beam: Annotated[float, Field(ge=1e-6)] = 16.0
    """Paths that are this much worse than the best are dropped."""
    blank_penalty: float = 0.0
    """Subtracted from the blank's log-probability. Above 0, it works against deletions."""

    @property
    def follows_lang(self) -> bool:
        """Whether the `lang` section says which LM or graph it uses."""
        return self.lm is None and self.lm_order is None


class GraphDecoderConfig(LmDecoderConfig):
    """Searches a graph: TLG for CTC, and HCLG for a hybrid."""

    implementation = "asrpipe.decoding.graph_decoder.GraphDecoder"
    reweights_cheaply = True

    type: Literal["graph"] = "graph"
    """This is the default type."""
    graph: AbsolutePath | None = None
    """A ready graph folder. The default is `lang.graph`, unless this decoder names an LM."""
    max_active: PositiveInt = 7000
    """The beam narrows so that about this many states go on from a frame, at most."""
    min_active: NonNegativeInt = 200
    """The beam widens so that at least this many states go on."""
    look_ahead: Annotated[float, Field(ge=0, le=20)] = 2.0
    """When a hybrid transcribes, a path is also dropped if its newest score, kept up for this many feature frames more,
    would take it out of the beam. That halves the search. A decode folder's search does not look ahead."""
    skip_blanks: Annotated[float, Field(ge=0.5, le=1)] | None = None
    """For CTC: of a run of frames whose blank is more probable than this (0.999, say), search only the first."""
    lattice_beam: PositiveFloat = 8.0
    """The beam of the lattices, which give the sweep, N-best lists, confidences and the oracle WER."""
    write_lattices: bool = True
    """Keep the lattices as `lat.1.gz`."""
    rescore_lm: FileName | None = None
    """A larger ARPA file, which replaces the graph's LM in the lattices."""
    neural_lm: Text | None = None
    """A causal LM's name on the Hugging Face hub, or its folder. It rescores the best sentences, and needs `hf`."""
    neural_nbest: PositiveInt = 20
    """How many sentences of each lattice the neural LM rescores. The lattice then has only those."""
    neural_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The neural LM's share of their graph costs."""
    mbr: bool = False
    """Write the words with the fewest expected errors (minimum Bayes risk), in place of those of the best path."""

    @model_validator(mode="after")
    def _needs_an_lm(self) -> "GraphDecoderConfig":
        if self.lm_order == 0:
            raise ValueError("a graph needs an LM. Use lm_order 1 or more")
        return self

    @property
    def follows_lang(self) -> bool:
        return self.graph is None and super().follows_lang

    def check_scores(self, kind: ScoreKind) -> None:
        if kind is ScoreKind.HMM_STATES and (self.skip_blanks or self.blank_penalty):
            raise ValueError("the first head is frame-level, and has no blank. Leave out skip_blanks and blank_penalty")


class SpellingDecoderConfig(LmDecoderConfig):
    """The base for the searches that spell words in characters or subwords, with an open vocabulary."""

    takes = frozenset({ScoreKind.SPELLINGS})

    lexicon: FileName | None = None
    """Allow only the words that begin this file's lines."""
    unknown_penalty: NonNegativeFloat | None = 15.0
    """The cost of spelling a word outside the LM, on top of that of `<unk>`. `null` forbids such words."""

    @property
    def has_lm(self) -> bool:
        return self.lm is not None or self.lm_order != 0


class PrefixDecoderConfig(SpellingDecoderConfig):
    """Searches spellings, with an open vocabulary. It is for CTC over characters or subwords."""

    implementation = "asrpipe.decoding.prefix_decoder.PrefixDecoder"

    type: Literal["prefix"] = "prefix"
    width: PositiveInt = 100
    """The number of prefixes that are kept."""
    unit_floor: Annotated[float, Field(le=0)] = -8.0
    """A unit with a lower log-probability is not considered at all."""


class JointDecoderConfig(SpellingDecoderConfig):
    """The base for the decoders of the heads that are trained jointly with CTC. Its `type` is that of the head."""

    head: Name | None = None
    """The entry of `model.heads` to search. The default is the first of this type."""
    lm_weights: LmWeights = [0.25, 0.45, 0.75]
    """The LM weights to try on dev, each in a search of its own. Without an LM, the default is 1."""
    word_penalties: WordPenalties = [-2.0, 0.0, 2.0]
    """The costs per word to try on dev. The LM weight scales them too. Without an LM, the default is 0."""
    width: Annotated[int, Field(ge=1, le=10_000)] = 8
    """The number of hypotheses that are kept. With 1, the search is greedy."""

    @model_validator(mode="before")
    @classmethod
    def _nothing_to_tune_without_an_lm(cls, keys: Any) -> Any:
        lacks_lm = isinstance(keys, dict) and keys.get("lm_order") == 0 and not keys.get("lm")
        return _GRID_WITHOUT_LM | keys if lacks_lm else keys

    def without_folder(self) -> Self:
        """This decoder with no LM and no list of words."""
        return self.model_copy(update={"lm": None, "lm_order": 0, "lexicon": None, **_GRID_WITHOUT_LM})

    def searched_head(self, model: ModelConfig) -> str:
        fitting = [name for name, head in model.heads.items() if head.type == self.type]
        if not fitting:
            raise ValueError(
                f"the model has no {self.type} head. Add one with 'model.heads.{self.type}={{type: {self.type}}}' "
                "before training, or use another type of decoder"
            )
        if self.head and self.head not in fitting:
            raise ValueError(f"the model has no {self.type} head '{self.head}'. {nearest(self.head, fitting)}")
        return self.head or fitting[0]


class AttentionDecoderConfig(JointDecoderConfig):
    """Searches with an attention head and with CTC together."""

    implementation = "asrpipe.decoding.attention_search.AttentionDecoder"

    type: Literal["attention"] = "attention"
    mode: Literal["joint", "rescore"] = "joint"
    """Whether the attention head leads a beam search, or rescores the `width` best sentences of CTC's."""
    ctc_weight: Annotated[float, Field(ge=0, le=1)] = 0.5
    """CTC's share of a sentence's acoustic score. The attention head has the rest."""


class TransducerDecoderConfig(JointDecoderConfig):
    """Searches a transducer head, a frame at a time."""

    implementation = "asrpipe.decoding.transducer_search.TransducerDecoder"

    type: Literal["transducer"] = "transducer"


class WhisperDecoderConfig(DecoderConfig):
    """The decoder that comes with a Whisper model, as `hf:NAME`. No other model can have it."""

    implementation = "asrpipe.inference.whisper_search.WhisperDecoder"

    type: Literal["whisper"] = "whisper"
    name: Text
    """The model's name on the Hugging Face hub, or its folder."""
    language: Text | None = None
    """Whisper's code for the language, such as `de`. Without one, it is detected in each segment."""
    device: Text = "auto"
    """Where Whisper runs: `cpu`, `cuda` or `cuda:N`."""


class PluginDecoderConfig(TunedDecoderConfig, PluginConfig):
    """A user's own decoder. Its class says which scores it takes, and it is tuned only if it is given a grid."""

    lm_weights: LmWeights = [1.0]
    word_penalties: WordPenalties = [0.0]

    @property
    def class_path(self) -> str:
        return self.type


_BUILT_IN = (
    GraphDecoderConfig,
    PrefixDecoderConfig,
    GreedyDecoderConfig,
    AttentionDecoderConfig,
    TransducerDecoderConfig,
    WhisperDecoderConfig,
)
BUILT_IN_KEYS = {key for section in _BUILT_IN for key in section.model_fields}
_KEYS_OF_FIRST_TYPES = {*GraphDecoderConfig.model_fields, *PrefixDecoderConfig.model_fields}
KEYS_STORED_BY_0_1 = _KEYS_OF_FIRST_TYPES - {*_LATER_KEYS, "look_ahead"}
"""Release 0.1 stored these for every decoder, whether or not the user set them."""
AnyDecoderConfig: Any = one_of(*_BUILT_IN, plugin=PluginDecoderConfig)


def with_defaults_for(kind: ScoreKind, subsampling: int, decoder: DecoderConfig) -> DecoderConfig:
    """A hybrid's scores are on Kaldi's scale, so its graph search has other defaults.

    With `subsampling` times fewer frames, the scores add up to as much less, and so do the LM weights.
    """
    if not (kind is ScoreKind.HMM_STATES and isinstance(decoder, GraphDecoderConfig)):
        return decoder
    defaults = dict(HYBRID_DEFAULTS)
    defaults["lm_weights"] = [round(weight / subsampling, 1) for weight in defaults["lm_weights"]]
    return GraphDecoderConfig(**defaults | decoder.model_dump(exclude_unset=True))
