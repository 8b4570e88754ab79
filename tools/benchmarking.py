"""The timing and memory measurements that the benchmarks share."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import median

KALDI = Path(os.environ.get("KALDI_BIN", Path(__file__).parents[1] / ".kaldi/bin"))
ASRPIPE = [sys.executable, "-m", "asrpipe"]
_ERROR_TAIL = 2000  # characters
_REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(command: Sequence[object]) -> None:
    """Run a command quietly. If it fails, exit with the end of its error output."""
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-_ERROR_TAIL:])


def time_and_memory(command: Sequence[object]) -> tuple[float, int]:
    """Run a command, and return its seconds and the peak megabytes of its largest process."""
    # A child's peak memory starts at its parent's, so a small process stands between this one and the command.
    wrapped = [sys.executable, "-c", _REPORT_PEAK, *map(str, command)]
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        done = subprocess.run(wrapped, stdout=subprocess.PIPE, stderr=log)
        if done.returncode:
            log.seek(0)
            sys.exit(log.read()[-_ERROR_TAIL:])
    seconds = time.perf_counter() - start
    kilobytes = int(done.stdout)
    return seconds, kilobytes // 1024


def process_tree_megabytes(pid: int) -> int:
    """Return the resident memory that a process and all its descendants hold now."""
    children = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        children += (thread / "children").read_text().split()
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    own_megabytes = resident_pages * os.sysconf("SC_PAGESIZE") // 2**20
    return own_megabytes + sum(process_tree_megabytes(int(child)) for child in children)


def median_seconds(
    functions: Mapping[str, Callable[[], object]], rounds: int, before: Callable[[], None] = lambda: None
) -> dict[str, float]:
    """Return the median time of each function. They take turns, so that a busy machine slows all alike.

    `before` is called ahead of every call, and is not timed.
    """
    seconds: dict[str, list[float]] = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            before()
            start = time.perf_counter()
            function()
            seconds[name].append(time.perf_counter() - start)
    return {name: median(times) for name, times in seconds.items()}


def two_thread_speedup(work: Callable[[int], object]) -> float:
    """Return how many times faster `work(threads)` is with two threads than with one."""
    seconds = median_seconds({"one": partial(work, 1), "two": partial(work, 2)}, rounds=5)
    return seconds["one"] / seconds["two"]


def use_cores(count: int) -> None:
    """Restrict this process, and all that it starts, to this many cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
