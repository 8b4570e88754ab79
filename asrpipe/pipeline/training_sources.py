"""What a training run is made from, in the user's terms: sets, transcripts, lexicon and alignments.

Labels, trees and features follow from these. Comparing the sources themselves lets a changed one be refused by its own
name, and before anything that follows from it has been rebuilt.
"""

import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrpipe.config.features import AUDIO
from asrpipe.features.signature import (
    SIGNATURE_TOLERANCE,
    STATISTICS_TOLERANCE,
    agree,
    statistics_of,
    utterance_signatures,
)
from asrpipe.features.store import global_stats
from asrpipe.files import remove_atomically, split_fields
from asrpipe.lang.lexicon import UNKNOWN_WORDS
from asrpipe.layout import ExperimentFolder
from asrpipe.pipeline.alignments_task import Alignments
from asrpipe.pipeline.inherited_characters import INHERITED_INPUT
from asrpipe.pipeline.scratch import make_in_scratch
from asrpipe.pipeline.stages.align import OwnAlignments
from asrpipe.pipeline.stages.data import text_inputs
from asrpipe.pipeline.stages.features import SHARDS, Features
from asrpipe.pipeline.stages.lang import UnitsAndLabels
from asrpipe.progress import log
from asrpipe.workflow.cache import link_to_cache
from asrpipe.workflow.record import RECORD, changes, hash_of, hash_of_files, inputs_of
from asrpipe.workflow.task import Context, Task

Sources = dict[str, Any]
"""Plain values that are stored with the checkpoints. A key is missing, or None, where its value cannot be known.

    train, dev: source, files, speakers, transcripts, and the FEATURE_KEYS
    settings:   the config keys of stages 2 and 3 that reach the labels, and the versions of the tasks
    text:       the `text` section, which only serves to explain changed transcripts
    lexicon:    file, transcripts, pronunciations
    inherited characters: the units that came from the model that training started from, if any did
"""
FEATURE_KEYS = ("frames", "statistics", "signatures")


@dataclass(frozen=True)
class SourceTasks:
    """The tasks that bring in the sources of a training run."""

    features: dict[str, Features]  # by set; each has its Data task
    units: UnitsAndLabels
    alignments: Alignments | None
    has_unit_labels: bool

    @property
    def _uses_text(self) -> bool:
        """With Kaldi's alignments and only frame-level heads, neither transcripts nor lexicon reach the weights."""
        return self.has_unit_labels or isinstance(self.alignments, OwnAlignments)

    def describe(self, pending: Collection[Path] = (), earlier: Sources | None = None) -> Sources:
        """The sources of the outputs that are there, and of the `pending` ones as they will be.

        `earlier` sources only save work.
        """
        earlier = earlier or {}
        sources = {
            name: self._describe_set(task, pending, earlier.get(name, {})) for name, task in self.features.items()
        }
        tasks = [self.features["train"].data, self.features["train"], self.units, self.alignments]
        sources["settings"] = _describe_versions(list(filter(None, tasks)), pending)
        if self.alignments:
            sources["settings"] |= self.alignments.source_settings(pending)
        if self.units.path not in pending and (inherited := inputs_of(self.units.path).get(INHERITED_INPUT)):
            sources[INHERITED_INPUT] = inherited
        if self._uses_text:
            sources["text"] = text_inputs(self.features["train"].data.text_config)
            sources["settings"] |= self.units.source_settings(pending)
            sources |= self._describe_lexicon(sources, pending, earlier)
        return sources

    def _describe_set(self, features: Features, pending: Collection[Path], earlier: Sources) -> Sources:
        data = features.data
        described = {"source": data.origin.source}
        if data.path not in pending or data.can_be_foreseen(pending):
            inputs = data.inputs() if data.path in pending else inputs_of(data.path)
            files = {key: value for key, value in inputs.items() if key == "audio" or key.endswith(".scp")}
            described |= {"files": hash_of(files), "speakers": inputs["speakers"]}
            if self._uses_text:
                described["transcripts"] = inputs["text"]
        if features.path in pending:
            return described
        if earlier.get("features") == hash_of(inputs_of(features.path)):
            return earlier | described
        return described | _describe_features(features.path)

    def _describe_lexicon(self, sources: Sources, pending: Collection[Path], earlier: Sources) -> Sources:
        """Only the pronunciations that reach the labels count, so a word that no transcript has may change freely."""
        lexicon_file = self.units.lexicon_hash(pending)
        transcripts = [sources[name].get("transcripts") for name in self.features]
        if lexicon_file is None or None in transcripts:
            return {}
        lexicon = {"file": lexicon_file, "transcripts": transcripts}
        if lexicon.items() <= earlier.get("lexicon", {}).items():
            return {"lexicon": earlier["lexicon"]}
        units = self.units.foresee(pending)
        assert units
        words = set(UNKNOWN_WORDS)
        for features in self.features.values():
            for line in features.data.transcripts(pending).values():
                words.update(split_fields(line))
        if isinstance(self.alignments, OwnAlignments):  # which choose among all of a word's pronunciations
            used = [list(units.pronunciations(word).items()) for word in sorted(words)]
        else:
            used = [units.spell([word]) for word in sorted(words)]  # type: ignore[misc]
        return {"lexicon": lexicon | {"pronunciations": hash_of([units.symbols, used])}}

    def changed(self, before: Sources, now: Sources) -> list[str]:
        """Name each source that the user has changed."""
        changed: list[str] = []
        if "settings" in before:
            settings = changes(before["settings"], now["settings"])
            if "lang.units" in settings and "lexicon" in now and "lexicon" not in before:
                settings["lang.units"] = f"lang.lexicon, which makes {settings['lang.units']}"
            changed += settings.values()
        for name in self.features:
            changed += self._changes_of_set(name, before, now)
        old_lexicon, new_lexicon = before.get("lexicon", {}), now.get("lexicon", {})
        if _differs(old_lexicon, new_lexicon, "file") and _differs(old_lexicon, new_lexicon, "pronunciations"):
            changed.append("lang.lexicon (its phones, or the pronunciation of a word in data.train or data.dev)")
        return list(dict.fromkeys(changed))

    def _changes_of_set(self, name: str, before: Sources, now: Sources) -> Iterator[str]:
        old, new = before.get(name, {}), now[name]
        where = f"data.{name} ({new['source']})"
        if _differs(old, new, "source"):
            where = f"data.{name} ({old['source']} -> {new['source']})"
        if _differs(old, new, "speakers"):
            yield f"the utterances or speakers in {where}"
            return
        if _differs(old, new, "transcripts"):
            text_changes = changes(before["text"]["text settings"], now["text"]["text settings"])
            yield from [f"text.{change}" for change in text_changes.values()] or [f"the transcripts in {where}"]
        if _differs(old, new, "frames") or _sound_differs(old, new):
            is_audio = self.features[name].options.streams == [AUDIO]
            yield f"{'the audio' if is_audio else 'given features'} in {where}"

    def changed_audio(self, before: Sources, now: Sources, context: Context) -> list[str]:
        """Like `changed`, for the sets whose files were moved, copied or replaced since they were last seen.

        Only their features can tell which. Those are computed in a scratch folder, and reach the cache only if they are
        the same as before, so that a refusal leaves no trace and an accepted run does not compute them twice.
        """
        unverified = [
            name
            for name in self.features
            if "statistics" in before.get(name, {})
            and "statistics" not in now[name]
            and now[name].get("files") not in (None, before[name].get("files"))
        ]
        if not unverified:
            return []
        scratch = ExperimentFolder(ExperimentFolder(context.root).trial)
        remove_atomically(scratch.root)
        try:
            _link_shards(context.cache_dir / SHARDS, scratch.own_cache / SHARDS)
            for name in unverified:
                log.info(
                    "the files of data.%s have changed or moved; comparing their features with those trained on", name
                )
                features = make_in_scratch(self.features[name], scratch.root, context.executor)
                now = now | {name: now[name] | _describe_features(features.path)}
            if not (changed := self.changed(before, now)):
                _move_new_shards(scratch.own_cache / SHARDS, context.cache_dir / SHARDS)
            return changed
        finally:
            remove_atomically(scratch.root)


def _describe_features(folder: Path) -> Sources:
    return {
        "features": hash_of(inputs_of(folder)),
        "frames": hash_of_files(folder / "utt2num_frames"),
        "statistics": statistics_of(global_stats(folder)),
        "signatures": utterance_signatures(folder),
    }


def _describe_versions(tasks: list[Task], pending: Collection[Path]) -> Sources:
    """The versions above 1 with which these tasks' outputs were or will be made."""
    versions = {}
    for task in tasks:
        inputs = task.versioned({}) if task.path in pending else inputs_of(task.path)
        if task.version_key in inputs:
            versions[f"asrpipe's own {task.version_key}"] = inputs[task.version_key]
    return versions


def _differs(old: Sources, new: Sources, key: str) -> bool:
    return old.get(key) is not None and new.get(key) is not None and old[key] != new[key]


def _sound_differs(old: Sources, new: Sources) -> bool:
    tolerances = {"statistics": STATISTICS_TOLERANCE, "signatures": SIGNATURE_TOLERANCE}
    return any(
        old.get(key) and new.get(key) and not agree(old[key], new[key], limit) for key, limit in tolerances.items()
    )


def _link_shards(source: Path, target: Path) -> None:
    target.mkdir(parents=True)
    for record in source.glob(f"*/{RECORD}"):
        link_to_cache(record.parent, target / record.parent.name)


def _move_new_shards(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for shard in source.iterdir():
        if shard.is_dir() and not shard.is_symlink() and not (target / shard.name).exists():
            shutil.move(shard, target / shard.name)
