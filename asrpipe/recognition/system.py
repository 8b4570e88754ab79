"""The trained system: the one place where weights meet their features, code, priors and graphs."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from asrpipe.config.align import PriorsConfig
from asrpipe.config.decoders import GraphDecoderConfig, JointDecoderConfig, with_defaults_for
from asrpipe.config.experiment import Config
from asrpipe.config.section import absolute
from asrpipe.data.batching import BatchMaker, HostBatch
from asrpipe.data.dataset import Dataset
from asrpipe.data.sampler import BatchPlan
from asrpipe.decoding.decoder import Decoder
from asrpipe.errors import InputError, nearest
from asrpipe.features.store import FeatureStore, stored_options
from asrpipe.kaldi.graph_dir import graph_file
from asrpipe.lang.classes import FrameClasses
from asrpipe.lang.units import Units
from asrpipe.layout import ExperimentFolder
from asrpipe.plugins.loader import ClassLoader
from asrpipe.progress import log
from asrpipe.recognition.card import ModelCard
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.recognition.experiment import StoredExperiment
from asrpipe.recognition.scorer import Scorer, UtteranceScores
from asrpipe.workflow.record import changes

# These may change after training, so an experiment's latest config has the last word on them.
_LATER_SECTIONS = ("cache_dir", "executor", "corpus", "data", "text", "lang", "valid", "priors")


@dataclass(frozen=True)
class TrainedSystem:
    """A network with all that it was trained against, and its decoders with their graphs and chosen weights.

    Every command gets its model from here, and so does validation. A part is checked by content against the card
    before it is used: the plug-in code by `class_loader`, stored features by `open_store`, and a graph by
    `open_decoder`.

        system = load_system("exp/demo")
        decoder = system.choose_decoder()
        search = system.open_decoder(decoder)
        for key, scores in system.main_scores(system.open_store(features)):
            print(key, search.best(search.search(scores, decoder.weights), decoder.weights))
    """

    name: str  # for messages
    card: ModelCard
    config: Config  # the card's, with the later settings of its experiment
    decoders: dict[str, SystemDecoder]
    make_scorer: Callable[[ClassLoader], Scorer] | None = field(default=None, repr=False)  # None during training
    experiment: StoredExperiment | None = None
    trust_model: bool = False  # whether the user allows a model from elsewhere to run its code and commands
    detector_file: Path | None = None  # an exported model's own speech detector

    @classmethod
    def assemble(
        cls,
        name: str,
        card: ModelCard,
        make_scorer: Callable[[ClassLoader], Scorer],
        folder: ExperimentFolder | None,
        trust_model: bool = False,
    ) -> Self:
        """Put a system together from a checkpoint's card, and from the experiment that it lies in, if any."""
        if folder is None:
            decoders = {key: SystemDecoder(key, settings) for key, settings in card.config.decoders.items()}
            return cls(name, card, card.config, decoders, make_scorer, None, trust_model)
        experiment = StoredExperiment(folder)
        card = experiment.completed_card(card)
        decoders = {key: experiment.decoder(key, trust_model) for key in experiment.config.decoders}
        later = {section: getattr(experiment.config, section) for section in _LATER_SECTIONS}
        later["decoders"] = {key: decoder.config for key, decoder in decoders.items()}
        system = cls(name, card, card.config.model_copy(update=later), decoders, make_scorer, experiment, trust_model)
        tuned_priors = [decoder.priors for decoder in decoders.values() if decoder.priors]
        return system.with_priors(tuned_priors[0]) if tuned_priors else system

    @property
    def is_trusted(self) -> bool:
        """Whether the code that it carries, and the commands that its stored config leads to, may run."""
        return self.trust_model or (self.experiment is not None and self.experiment.was_trained_here)

    def with_priors(self, priors: PriorsConfig | None) -> Self:
        return replace(self, config=self.config.model_copy(update={"priors": priors})) if priors else self

    # From features to scores.

    def class_loader(self) -> ClassLoader:
        """A loader of the plug-in code that trained the weights, or a refusal if that code is not to be had."""
        code = self.card.code
        is_own_code = bool(code and self.experiment and self.is_trusted and self.experiment.has_trained(code))
        return ClassLoader.for_model(code, self.trust_model or is_own_code, self.name)

    def require_code(self) -> None:
        """Make that refusal now, before the caller writes or says anything else."""
        self.class_loader()

    def require_frame_scores(self, work: str) -> None:
        if self.config.is_published_whisper:
            raise InputError(f"{work} needs a CTC or hybrid model, but {self.name} is a Whisper model. Name another.")

    @cached_property
    def scorer(self) -> Scorer:
        assert self.make_scorer
        return self.make_scorer(self.class_loader())

    @property
    def frame_shift(self) -> float:
        """The seconds between two frames of the main head's scores."""
        return self.config.features.frame_shift * self.scorer.shape.subsampling / 1000

    def open_store(self, folder: Path) -> FeatureStore:
        """Open stored features, and refuse them unless they were made with the options of the training features."""
        if changed := changes(self.config.features.stored.model_dump(), stored_options(folder).model_dump()):
            raise InputError(
                f"{folder} is not what {self.name} was trained on: {', '.join(changed.values())}. "
                "Set the features back and run from --stage 1, or train again."
            )
        return FeatureStore(folder, self.config.features, self.card.feature_stats)

    @cached_property
    def log_priors(self) -> dict[str, np.ndarray]:
        """What is subtracted from the log-posteriors of each frame-level head, to make them log-likelihoods."""
        priors = self.config.priors
        if self.config.model.has_frame_head and priors.counts and not priors.counts.is_file():
            log.warning(
                "priors.counts: %s is not at hand, so the counts of the training alignments serve", priors.counts
            )
            priors = PriorsConfig(scale=priors.scale)
        classes = {name: self.card.classes[head.label_kind] for name, head in self.config.model.heads.items()}
        return {name: value.log_priors(priors) for name, value in classes.items() if isinstance(value, FrameClasses)}

    def search_scores(self, head: str, log_posteriors: np.ndarray) -> np.ndarray:
        """A head's scores as the arks hold them and a decoder takes them."""
        return log_posteriors - self.log_priors.get(head, 0)

    def scores(self, batches: Iterable[HostBatch]) -> Iterator[UtteranceScores]:
        """Run the network, and give each utterance's search scores for every head."""
        for index, by_head in self.scorer.log_posteriors(batches):
            yield index, {head: self.search_scores(head, matrix) for head, matrix in by_head.items()}

    def scores_of(self, model_input: np.ndarray, head: str | None = None) -> np.ndarray:
        """A head's scores, by default the main one's, for one utterance's [frames, input_dim]."""
        batch = HostBatch(model_input[None], np.array([len(model_input)]), labels={}, utterances=np.zeros(1, int))
        [(_, by_head)] = self.scores([batch])
        return by_head[head or self.config.model.main_head_name]

    def main_scores(
        self, store: FeatureStore, numbers: Iterable[int] | None = None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """The main head's scores for these utterances, by default all, computed one at a time."""
        numbers = range(len(store.keys)) if numbers is None else numbers
        maker = BatchMaker(Dataset(store))
        batches = (maker.make(BatchPlan(np.array([index]))) for index in numbers)
        for index, by_head in self.scores(batches):
            yield store.keys[index], by_head[self.config.model.main_head_name]

    # From scores to words.

    def open_decoder(self, decoder: SystemDecoder) -> Decoder[Any]:
        search = decoder.open(self.card.main_classes, self.name)
        head = self.head_for(decoder)
        if head == self.config.model.main_head_name:
            return search
        return search.with_search_weights(self.scorer.search_weights(head))

    def head_for(self, decoder: SystemDecoder) -> str:
        """The name of the head whose scores the decoder takes."""
        try:
            return decoder.config.searched_head(self.config.model)
        except ValueError as error:
            raise InputError(f"the decoder {decoder.name} cannot serve {self.name}: {error}.") from None

    def choose_decoder(self, name: str | None = None, graph: Path | None = None) -> SystemDecoder:
        """The decoder of this name, by default the best on dev; or one for another graph folder."""
        if name and name not in self.decoders:
            raise InputError(f"there is no decoder '{name}'. {nearest(name, self.decoders)}")
        decoder = self.decoders[name or self._best_on_dev()]
        if graph and name and not decoder.is_tunable:
            raise InputError(f"the decoder {name} searches no graph. Leave out --decoder or --graph.")
        if graph:
            decoder = self.decoder_for_graph(graph, like=decoder)
        elif decoder.lacks_folder:
            return self._without_graph(decoder)
        if decoder.chosen_weights is None and len(decoder.grid.points) > 1:
            self.open_decoder(decoder)  # a graph that does not fit gets its refusal alone
            message = "no weights were chosen on dev for %s, so the LM weight is %g and the word penalty %g"
            log.warning(message, decoder.folder or decoder.name, *decoder.weights)
        return decoder

    def decoder_for_graph(self, folder: Path, like: SystemDecoder) -> SystemDecoder:
        """A decoder for a graph folder that the user names, with the weights that were chosen for that graph.

        They come from one of this system's decoders that has the same graph, or else from the folder itself. If there
        are none, the decoder has the settings of `like`.
        """
        self.require_frame_scores("a graph")
        folder = absolute(folder)
        if tuned := self._own_decoder_with_graph(folder, like.name) or self._decoder_tuned_in(folder, like):
            return replace(tuned, name=like.name)
        graph_file(folder)
        settings = like.config
        if not isinstance(settings, GraphDecoderConfig):
            trained = self.card.config
            settings = with_defaults_for(trained.score_kind, trained.label_subsampling, GraphDecoderConfig())
        return SystemDecoder(like.name, settings.model_copy(update={"rescore_lm": None}), folder)

    def _own_decoder_with_graph(self, folder: Path, preferred: str) -> SystemDecoder | None:
        tuned = [decoder for decoder in self.decoders.values() if decoder.chosen_weights]
        # Decoders may share a graph. Then the one whose folder this is goes first, and next the one that was asked for.
        tuned.sort(key=lambda decoder: (decoder.folder != folder, decoder.name != preferred))
        return next((decoder for decoder in tuned if decoder.has_graph(folder)), None)

    def _decoder_tuned_in(self, folder: Path, like: SystemDecoder) -> SystemDecoder | None:
        decoder = SystemDecoder(like.name, like.config, folder, is_trusted=self.trust_model).with_stored_tuning()
        if place := ExperimentFolder.of_decoder(folder):
            experiment_folder, name = place
            experiment = StoredExperiment(experiment_folder)
            if name in experiment.config.decoders:
                decoder = experiment.decoder(name, self.trust_model)
        if decoder.chosen_weights is None:
            return None
        if decoder.chosen_for in (None, self.card.config.network_fingerprint()):
            return decoder
        self.open_decoder(decoder)  # if the graph does not fit either, that is all that the user needs to hear
        message = "the weights in %s (LM weight %g, word penalty %g) were chosen for another model than %s"
        log.warning(message, folder, *decoder.chosen_weights, self.name)
        return replace(decoder, priors=None)

    def best_graph_decoder(self) -> SystemDecoder | None:
        """Of the decoders that search a graph, the best on dev, or else the first."""
        rates = self.experiment.dev_error_rates() if self.experiment else {}
        decoders = [decoder for decoder in self.decoders.values() if isinstance(decoder.config, GraphDecoderConfig)]
        return min(decoders, key=lambda decoder: rates.get(decoder.name, np.inf), default=None)

    def _best_on_dev(self) -> str:
        """Without results, it is the first decoder that is not greedy."""
        rates = self.experiment.dev_error_rates() if self.experiment else {}
        if scored := [name for name in self.decoders if name in rates]:
            return min(scored, key=rates.__getitem__)
        searching = [name for name, decoder in self.decoders.items() if decoder.is_tunable]
        return (searching or list(self.decoders))[0]

    def _without_graph(self, decoder: SystemDecoder) -> SystemDecoder:
        """A decoder without an LM in place of one whose folder is missing, where the model allows it."""
        if isinstance(decoder.config, JointDecoderConfig):
            log.warning("the LM or word list of the decoder %s is not at hand, so it does without", decoder.name)
            return SystemDecoder(decoder.name, decoder.config.without_folder())
        classes = self.card.main_classes
        advice = "Name its folder with --graph"
        if self.experiment:
            advice += ", or run the experiment again, which puts the graph in its folder"
        if not isinstance(classes, Units):
            raise InputError(f"{self.name} is a hybrid model, which needs its graph. {advice}.")
        result = "phones" if classes.kind == "phone" else "words without an LM"
        log.warning("the graph of the decoder %s is not at hand, so these are %s. %s", decoder.name, result, advice)
        return SystemDecoder.greedy()
