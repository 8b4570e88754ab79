"""Under a user's own torchrun, the first rank runs the stages, and the others join it only to train."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from asrpipe.pipeline.executor import train_here
from asrpipe.progress import log
from asrpipe.training.job import TrainJob


@contextmanager
def trainer_for_this_process() -> Iterator[Callable[[TrainJob], None] | None]:
    """The function that trains; or None in a rank that has followed the first and has nothing more to do."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        yield train_here
        return
    from asrpipe.devices.ranks import joined
    from asrpipe.training.assembly import train

    with joined() as ranks:
        if not ranks.is_first:
            log.setLevel(logging.ERROR)
            if job := ranks.from_first(None):
                train(job, ranks)
            yield None
            return
        others_wait = True

        def lead(job: TrainJob) -> None:
            nonlocal others_wait
            others_wait = False
            train(ranks.from_first(job), ranks)

        try:
            yield lead
        finally:
            if others_wait:
                ranks.from_first(None)
