"""Stage 6: each utterance of a set transcribed as a file of its own, under each condition of the robustness test."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from asrpipe.audio import read_segments, resample
from asrpipe.audio.conditions import CONDITIONS, Conditions, condition_titles, sound_folders
from asrpipe.config.features import AUDIO
from asrpipe.config.robustness import RobustnessConfig
from asrpipe.decoding.decode_folder import WEIGHTS
from asrpipe.errors import InputError, nearest
from asrpipe.files import join_files, read_json, write_json
from asrpipe.kaldi.datadir import Recording, read_data_dir
from asrpipe.kaldi.tables import write_table
from asrpipe.lattices.weights import Weights
from asrpipe.pipeline.plan import Plan, PlannedModel
from asrpipe.pipeline.stages.evaluate import Evaluate
from asrpipe.progress import Progress
from asrpipe.recognition.decoders import SystemDecoder
from asrpipe.workers import map_in_threads
from asrpipe.workflow.executor import Part
from asrpipe.workflow.record import Inputs, hash_of, inputs_of
from asrpipe.workflow.task import Context, Task

TITLES = "conditions.json"


def hypotheses_file(folder: Path, condition: str) -> Path:
    return folder / f"hyp_{condition}.txt"


@dataclass
class Robustness(Task):
    """One set's words by one decoder under each condition, found as `asrpipe transcribe` would find them."""

    stage = "decode"
    job_stage = Evaluate.stage

    config: RobustnessConfig
    model: PlannedModel
    device: str
    decoder: SystemDecoder
    decode: Path  # of the same set by the same decoder, which has the weights
    data: Path
    channel: int | None

    def reads(self) -> list[Path]:
        return [self.model.checkpoint, self.decode, self.data]

    def check(self, context: Context) -> None:
        """Read the user's sounds now, so that a bad folder is not found only after the training."""
        settings = self._settings()
        if not self.path.exists() or any(inputs_of(self.path).get(key) != value for key, value in settings.items()):
            Conditions(self.config, rate=8000)

    def _settings(self) -> Inputs:
        folders = {sounds.key: hash_of(sounds.identity()) for sounds in sound_folders(self.config)}
        return folders | {"robustness": self.config.model_dump(include={"snr", "rt60"})}

    def inputs(self) -> Inputs:
        look_ahead = getattr(self.decoder.config, "look_ahead", None)  # the decode does not depend on it
        return self._settings() | {"decode": hash_of(inputs_of(self.decode)), "look_ahead": look_ahead}

    def build(self, folder: Path, context: Context) -> None:
        count = context.executor.count_shards(self.job_stage, len(self._recordings()))
        shards = self.in_shards(context, self.inputs(), count, self._transcribe)
        for condition in CONDITIONS:
            join_files([hypotheses_file(shard, condition) for shard in shards], hypotheses_file(folder, condition))
        write_json(folder / TITLES, condition_titles(self.config))

    def _recordings(self) -> list[Recording]:
        return read_data_dir(self.data, []).recordings

    def _transcribe(self, part: Part, folder: Path, threads: int) -> None:
        from asrpipe.inference.loading import load_system
        from asrpipe.recognition.recogniser import Recogniser
        from asrpipe.recognition.recordings import AudioArray, transcribe_recordings
        from asrpipe.recognition.segmenters import DEFAULT_PAUSE

        system = load_system(self.model.checkpoint, self.device, self.model.trust_model)
        weights = Weights(**read_json(self.decode / WEIGHTS)) if self.decoder.is_tunable else None
        decoder = replace(self.decoder, chosen_weights=weights, priors=self.model.priors)
        recogniser = Recogniser(system, decoder, vad=True)
        conditions = Conditions(self.config, recogniser.rate)
        recordings = part.share(self._recordings())

        def utterances() -> Iterator[tuple[str, np.ndarray]]:
            for recording in recordings:
                for key, samples, rate in read_segments(recording, self.channel):
                    yield key, resample(samples, rate, recogniser.rate)

        def text_of(samples: np.ndarray) -> str:
            audio = AudioArray(samples, recogniser.rate, channel=None)
            [transcript] = transcribe_recordings(recogniser, [audio], DEFAULT_PAUSE, threads=1)
            assert not isinstance(transcript, InputError)
            return " ".join(word.word for word in transcript.words)

        def transcribe(utterance: tuple[str, np.ndarray]) -> tuple[str, dict[str, str]]:
            key, samples = utterance
            return key, {condition: text_of(heard) for condition, heard in conditions(key, samples).items()}

        texts = {}
        with Progress("robustness", sum(len(recording.segments) for recording in recordings), "utt") as progress:
            for key, by_condition in map_in_threads(transcribe, utterances(), threads):
                texts[key] = by_condition
                progress.advance()
        for condition in CONDITIONS:
            write_table(hypotheses_file(folder, condition), {key: text[condition] for key, text in texts.items()})


def _tested_decoders(plan: Plan, config: RobustnessConfig) -> list[str]:
    kind = plan.config.score_kind
    with_words = [name for name, decoder in plan.decoders.items() if not decoder.config.gives_phones(kind)]
    for name in config.decoders:
        if name not in with_words:
            raise InputError(f"robustness.decoders: no decoder '{name}' gives words. {nearest(name, with_words)}")
    if not with_words:
        raise InputError("robustness: no decoder gives words. Give the model a graph, with lang.lm=FILE.arpa.")
    return config.decoders or with_words


def add_tasks(plan: Plan) -> None:
    config, folder = plan.config, plan.folder
    if config.robustness is None:
        return
    if config.features.streams != [AUDIO]:
        raise InputError("robustness: the model reads features from scp files, not audio. Set robustness=null.")
    for name in _tested_decoders(plan, config.robustness):
        for origin in plan.evaluated_sets:
            task = Robustness(
                folder.robustness(name, origin.name),
                config.robustness,
                plan.model,
                config.device,
                plan.decoders[name],
                folder.decode(name, origin.name),
                folder.data(origin.name),
                config.data.channel,
            )
            plan.tasks.add(task)
