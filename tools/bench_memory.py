"""Peak memory of stages 1, 4 and 5 on a data directory, and on several copies of it under new ids.

usage: tools/bench_memory.py DATA_DIR [COPIES]

Both train for the same number of updates, since PyTorch's caches fill with those, whatever the data.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarking import ASRPIPE, run

from asrpipe.kaldi.tables import read_table, write_table
from asrpipe.markdown import table

STAGES = (1, 4, 5)


def repeat(source: Path, folder: Path, copies: int) -> None:
    for name in ("wav.scp", "text", "utt2spk"):
        rows = read_table(source / name)
        write_table(folder / name, {f"{key}-{copy}": value for key, value in rows.items() for copy in range(copies)})


def peak_megabytes(command: list[str]) -> int:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(command)}")
    return usage.ru_maxrss // 1024


def measure(source: Path, scratch: Path, copies: int, epochs: int) -> list[object]:
    repeat(source, scratch / "many", copies)
    command = [*ASRPIPE, "run", "ctc", f"exp_dir={scratch}/exp", f"cache_dir={scratch}/cache", "--nj=1"]
    command += [f"data.train={scratch}/many", f"data.dev={source}", f"data.test={scratch}/many"]
    command += [f"train.epochs={epochs}", "features.speeds=1", "decoders.graph=null"]
    peaks = []
    for stage in STAGES:
        run([*command, f"--stop-stage={stage - 1}"])
        peaks.append(peak_megabytes([*command, f"--stage={stage}", f"--stop-stage={stage}"]))
    frames = sum(map(int, read_table(scratch / "exp/features/many/utt2num_frames").values()))
    return [f"{frames / 360_000:.1f}", *peaks]


if __name__ == "__main__":
    results = []
    most = int(sys.argv[2]) if len(sys.argv) > 2 else 10
    for count in (1, most):
        with tempfile.TemporaryDirectory() as temporary:
            results.append(measure(Path(sys.argv[1]).absolute(), Path(temporary), count, epochs=most // count))
    print(table(["hours", *(f"stage {stage}, MB" for stage in STAGES)], results))
