"""The processes of one training run, and the host-side group over which they agree."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import torch
import torch.distributed as dist

from asrpipe.progress import log
from asrpipe.workers import available_cores

# The other ranks wait this long while the first downloads a corpus and computes features. A dead peer is
# noticed at once, by its closed connection.
_TIMEOUT = timedelta(days=7)
_LOOPBACK_INTERFACE_INDEX = 1


@dataclass(frozen=True)
class Ranks:
    """The processes that train together, as one of them sees them. The default is a single process.

    `rank` and `size` count over all machines, and `local_rank` and `local_size` over this one.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    given_cores: int | None = None  # given by a cluster, which may have bound the process to them already

    @property
    def cores(self) -> int:
        """The number of CPU cores that this process may use."""
        return self.given_cores or max(1, available_cores() // self.local_size)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def host_group(self) -> "dist.ProcessGroup | None":
        """The process group for tensors on the host, or None for a single process."""
        return dist.group.WORLD if self.size > 1 else None

    def any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether any rank has it set. This does not touch the device."""
        if self.size == 1:
            return list(flags)
        votes = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(votes)
        return [vote > 0 for vote in votes.tolist()]

    def gather(self, value: Any) -> list[Any]:
        """Return every rank's value, in rank order."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: Any) -> Any:
        """Return the first rank's value, on every rank."""
        objects = [value]
        if self.size > 1:
            dist.broadcast_object_list(objects)
        return objects[0]


def _host_name_leads_nowhere() -> bool:
    """gloo tells its peers the address of this machine's name, which on Debian is usually a loopback one."""
    try:
        return ip_address(socket.gethostbyname(socket.gethostname())).is_loopback
    except OSError:
        return True


@contextmanager
def join_process_group(rendezvous: str = "env://") -> Iterator[Ranks]:
    """Join the ranks that torchrun's environment variables describe."""
    rank = int(os.environ["RANK"])
    size = int(os.environ["WORLD_SIZE"])
    all_on_this_machine = os.environ.get("LOCAL_WORLD_SIZE") == str(size)
    if all_on_this_machine:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(_LOOPBACK_INTERFACE_INDEX))
    elif "GLOO_SOCKET_IFNAME" not in os.environ and _host_name_leads_nowhere():
        log.warning(
            "the name %s gives no address that other machines can reach. If the ranks cannot connect, set "
            "GLOO_SOCKET_IFNAME to this machine's network interface, such as eth0",
            socket.gethostname(),
        )
    dist.init_process_group("gloo", init_method=rendezvous, timeout=_TIMEOUT, world_size=size, rank=rank)
    local_rank = int(os.environ.get("LOCAL_RANK", rank))
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE", size))
    yield Ranks(rank, size, local_rank, local_size)
    dist.destroy_process_group()  # not after a failure, when it could wait for a peer that waits for us
