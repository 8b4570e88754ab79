"""`train.error_rate`: the token error rate on the training batches."""

import numpy as np
from torch import Tensor

from asrpipe.data.batching import HostBatch
from asrpipe.metrics.stats import Stat
from asrpipe.models.heads.base import Head
from asrpipe.scoring.wer import ErrorCounts
from asrpipe.training.error_rates import error_rate, token_errors


class TrainErrors:
    """Keeps each frame's best class on the device until the next log point, and scores them all then."""

    def __init__(self, head: Head) -> None:
        self._head = head
        self.waiting: list[tuple[HostBatch, Tensor]] = []

    def keep(self, host: HostBatch, logits: Tensor) -> None:
        self.waiting.append((host._replace(features=np.empty(0)), logits.argmax(dim=2)))

    def score(self) -> dict[str, Stat]:
        head = self._head
        errors = ErrorCounts()
        for host, best_classes in self.waiting:
            padded_labels, label_counts = host.labels[head.name]
            rows = (padded_labels, label_counts, best_classes.cpu().numpy(), head.output_lengths(host.lengths))
            for labels, count, classes, length in zip(*rows, strict=True):
                if not head.config.is_framewise:  # a chunk's frame labels may begin with padding, which is marked
                    labels = labels[:count]
                errors += token_errors(labels, classes[:length], head.config.is_framewise)
        self.waiting.clear()
        return {"ter": error_rate(errors)}
