"""Each round's training set and error rates, for the table of rounds in RESULTS.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.features.extract import original_id
from asrpipe.features.store import stored_seconds
from asrpipe.kaldi.datadir import read_machine_transcribed
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.features import add_training_features

ROUNDS_VERSION = 1


class Round(NamedTuple):
    """Where one round's training set and results are."""

    number: int
    data: Path
    features: Path
    speeds: list[float]
    results: Path

    @classmethod
    def of(cls, plan: Plan) -> "Round":
        assert plan.round is not None
        features = add_training_features(plan)["train"]
        return cls(plan.round, features.data.path, features.path, features.speeds, plan.folder.scored_results)

    def describe(self, results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Its entry in rounds.json."""
        utterances, machine_made = read_table(self.data / "utt2spk"), read_machine_transcribed(self.data)
        keys, seconds = stored_seconds(self.features)
        hours = seconds / 3600 / sum(1 / speed for speed in self.speeds)  # each utterance's copies add up to itself
        is_machine_made = [original_id(key, utterances) in machine_made for key in keys]
        return {
            "round": self.number,
            "utterances": len(utterances),
            "hours": round(float(hours.sum()), 3),
            "machine_transcribed_hours": round(float(hours[is_machine_made].sum()), 3),
            "results": list(results),
        }
