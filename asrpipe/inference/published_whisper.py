"""`hf:NAME` for a Whisper model, as a checkpoint without weights.

Whisper gives no scores for frames. So its "scores" are the samples themselves, and its decoder runs the whole model.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from asrpipe.config.features import INT16_FULL_SCALE, WAVEFORM
from asrpipe.config.section import absolute
from asrpipe.data.batching import HostBatch
from asrpipe.data.sampler import BatchPlan
from asrpipe.decoding.search_weights import SearchWeights
from asrpipe.features.store import FeatureStore
from asrpipe.files import digest
from asrpipe.inference.whisper_search import FRAME_SAMPLES, language_options
from asrpipe.models.pretrained_files import using_transformers
from asrpipe.recognition.scorer import NetworkShape, UtteranceScores

HEAD = "samples"


def names_whisper(name: str) -> bool:
    with using_transformers(name) as library:
        return library.AutoConfig.from_pretrained(name, trust_remote_code=False).model_type == "whisper"


def whisper_sections(name: str, language: str | None) -> dict[str, Any]:
    """The sections of its config. Whisper writes capitals and punctuation, which must not count as errors."""
    with using_transformers(name) as library:
        language_options(name, library.GenerationConfig.from_pretrained(name), language)  # refuses a wrong one
    name = str(absolute(name)) if Path(name).is_dir() else name
    return {
        "features": WAVEFORM,
        "text": {"case": "lower", "punctuation": "remove"},
        "model": {"heads": {HEAD: {}}},
        "decoders": {"whisper": {"type": "whisper", "name": name, "language": language}},
    }


def stand_in_weights(name: str) -> dict[str, Tensor]:
    """They change whenever the model's own do, so that stored results are then made again."""
    if Path(name).is_dir():
        files = [path for path in sorted(Path(name).iterdir()) if path.suffix in (".json", ".safetensors")]
        version: object = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    else:
        from huggingface_hub import hf_hub_download  # slow to import, and every checkpoint's loading comes by here

        version = Path(hf_hub_download(name, "config.json")).parent.name  # the hub's commit
    return {"version": torch.tensor(list(digest(version).encode()), dtype=torch.uint8)}


class SampleRows:
    """The Scorer of a Whisper model. A frame of its scores is 20 ms of samples, in [-1, 1]."""

    shape = NetworkShape([HEAD], subsampling=FRAME_SAMPLES, stride=FRAME_SAMPLES, context=None)

    def plan_batches(self, store: FeatureStore, batch_frames: int) -> list[BatchPlan]:
        return [BatchPlan(np.array([index])) for index in range(len(store.keys))]

    def search_weights(self, head: str) -> SearchWeights:
        return {}

    def log_posteriors(self, batches: Iterable[HostBatch]) -> Iterator[UtteranceScores]:
        for batch in batches:
            for row, index in enumerate(batch.utterances.tolist()):
                samples = batch.features[row, : batch.lengths[row], 0] / INT16_FULL_SCALE
                yield index, {HEAD: np.pad(samples, (0, -len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)}
