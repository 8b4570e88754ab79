"""`train.error_rate`: each frame's best class waits on the device, and is scored at the next log point."""

import numpy as np
from torch import Tensor

from asrpipe.data.batching import HostBatch
from asrpipe.decoding.greedy import collapse
from asrpipe.metrics.error_rates import error_rate
from asrpipe.metrics.stats import Stat
from asrpipe.models.encoder import Encoder
from asrpipe.scoring.wer import ErrorCounts, count_errors


class Hypotheses:
    def __init__(self, encoder: Encoder) -> None:
        self._output_lengths = encoder.output_lengths
        self.waiting: list[tuple[HostBatch, Tensor]] = []

    def keep(self, host: HostBatch, logits: Tensor) -> None:
        self.waiting.append((host._replace(features=np.empty(0)), logits.argmax(dim=2)))

    def score(self) -> dict[str, Stat]:
        counts = ErrorCounts()
        for host, best_classes in self.waiting:
            rows = zip(best_classes.cpu().numpy(), self._output_lengths(host.lengths), strict=True)
            for row, (classes, length) in enumerate(rows):
                counts += count_errors(host.labels[row, : host.label_lengths[row]].tolist(), collapse(classes[:length]))
        self.waiting.clear()
        return {"ter": error_rate(counts)}
