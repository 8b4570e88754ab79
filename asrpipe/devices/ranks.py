"""The processes of one training run, and the host-side group over which they agree."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from asrpipe.workers import available_cores

# The other ranks wait this long while the first downloads a corpus and computes features. A dead peer is
# noticed at once, by its closed connection.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    given_cores: int | None = None  # by a cluster, which may have bound the process to them already

    @property
    def cores(self) -> int:
        return self.given_cores or max(1, available_cores() // self.local_size)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def host_group(self) -> "dist.ProcessGroup | None":
        return dist.group.WORLD if self.size > 1 else None

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any rank has it set. This does not touch the device."""
        if self.size == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes)
        return [vote > 0 for vote in votes.tolist()]

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_first(self, value: Any) -> Any:
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]


@contextmanager
def joined(rendezvous: str = "env://") -> Iterator[Ranks]:
    """Join the ranks that torchrun's environment variables describe."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if os.environ.get("LOCAL_WORLD_SIZE") == str(size):  # all on this machine
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    dist.init_process_group("gloo", rendezvous, _PATIENCE, size, rank)
    yield Ranks(rank, size, int(os.environ.get("LOCAL_RANK", rank)), int(os.environ.get("LOCAL_WORLD_SIZE", size)))
    dist.destroy_process_group()  # not after a failure, when it could wait for a peer that waits for us
