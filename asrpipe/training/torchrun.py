"""Under a user's own torchrun, the first rank runs the stages, and the others join it only to train."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from asrpipe.progress import log
from asrpipe.training.job import TrainJob
from asrpipe.training.launch import Launcher, train_locally


def is_under_torchrun() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ


@contextmanager
def launcher_for_this_process() -> Iterator[Launcher | None]:
    """Yield the function that trains; or None in a rank that has followed the first, and has nothing more to do."""
    if not is_under_torchrun():
        yield train_locally
        return
    from asrpipe.devices.ranks import join_process_group
    from asrpipe.training.assembly import train

    with join_process_group() as ranks:
        if not ranks.is_first:
            log.setLevel(logging.ERROR)
            while job := ranks.broadcast(None):
                train(job, ranks)
                if job.is_last:
                    break
            yield None
            return
        others_wait = True

        def lead(job: TrainJob) -> None:
            nonlocal others_wait
            others_wait = False
            train(ranks.broadcast(job), ranks)
            others_wait = not job.is_last

        try:
            yield lead
        finally:
            if others_wait:
                ranks.broadcast(None)
