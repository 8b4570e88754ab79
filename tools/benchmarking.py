"""What the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median

KALDI = Path(os.environ.get("KALDI_BIN", Path(__file__).parents[1] / ".kaldi/bin"))
ASRPIPE = [sys.executable, "-m", "asrpipe"]
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(command: Sequence[object]) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])


def measured(command: Sequence[object]) -> tuple[float, int]:
    """Its seconds, and the peak megabytes of its largest process."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        # A child starts with its parent's peak, so a small process stands between.
        done = subprocess.run(
            [sys.executable, "-c", _REPORT_PEAK, *map(str, command)], stdout=subprocess.PIPE, stderr=log
        )
        if done.returncode:
            log.seek(0)
            sys.exit(log.read()[-2000:])
    return time.perf_counter() - start, int(done.stdout) // 1024


def tree_megabytes(pid: int) -> int:
    """What a process and all below it hold now."""
    children = [
        child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()
    ]
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGESIZE") // 2**20 + sum(map(tree_megabytes, map(int, children)))


def race(
    contestants: Mapping[str, Callable[[], object]], rounds: int, before: Callable[[], None] = lambda: None
) -> dict[str, float]:
    """Each one's median seconds. They take turns, so that a busy machine slows all alike."""
    seconds: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            before()
            start = time.perf_counter()
            contestant()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}


def use_cores(count: int) -> None:
    """For this process and all that it starts."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
