"""Each round's training set and error rates, for the table of rounds in RESULTS.md."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrpipe.errors import check_version
from asrpipe.features.extract import original_id
from asrpipe.features.store import stored_seconds
from asrpipe.files import read_json
from asrpipe.kaldi.datadir import read_machine_transcribed
from asrpipe.kaldi.tables import read_table
from asrpipe.pipeline.plan import Plan
from asrpipe.pipeline.stages.features import add_training_features

ROUNDS_VERSION = 1


class ScoredRound(NamedTuple):
    """Where a round's training set is, and the rounds.json of the round before it."""

    number: int
    data: Path
    features: Path
    speeds: list[float]
    earlier_results: Path | None

    @classmethod
    def of(cls, plan: Plan) -> "ScoredRound | None":
        if plan.round is None:
            return None
        features = add_training_features(plan)["train"]
        return cls(plan.round.number, features.data.path, features.path, features.speeds, plan.round.earlier_results)

    def earlier_entries(self) -> list[dict[str, Any]]:
        """There are none if the user has deleted the earlier round."""
        if not (self.earlier_results and self.earlier_results.exists()):
            return []
        stored = read_json(self.earlier_results)
        check_version(stored["version"], ROUNDS_VERSION, self.earlier_results)
        return stored["rounds"]

    def entry(self, results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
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
