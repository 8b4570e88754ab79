"""`train.error_rate`: each frame's best class waits on the device, and is scored at the next log point."""

import numpy as np
from torch import Tensor

from asrpipe.data.batching import HostBatch
from asrpipe.metrics.error_rates import error_rate, token_errors
from asrpipe.metrics.stats import Stat
from asrpipe.models.model import Model
from asrpipe.scoring.wer import ErrorCounts


class Hypotheses:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.waiting: list[tuple[HostBatch, Tensor]] = []

    def keep(self, host: HostBatch, logits: Tensor) -> None:
        self.waiting.append((host._replace(features=np.empty(0)), logits.argmax(dim=2)))

    def score(self) -> dict[str, Stat]:
        counts, name = ErrorCounts(), self._model.main_head
        head = self._model.head[name]
        for host, best_classes in self.waiting:
            rows = (*host.labels[head.kind], best_classes.cpu().numpy(), self._model.output_lengths(name, host.lengths))
            for labels, count, classes, length in zip(*rows, strict=True):
                counts += token_errors(
                    labels if head.is_framewise else labels[:count], classes[:length], head.is_framewise
                )
        self.waiting.clear()
        return {"ter": error_rate(counts)}
