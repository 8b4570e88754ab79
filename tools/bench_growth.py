"""Time and peak memory of each stage's real work, on 5 hours and on 50.

usage: tools/bench_growth.py DATA_DIR

The hours are copies of DATA_DIR under new ids, and the test set is a tenth as long. A small hybrid is trained from a
flat start, for one epoch.
"""

import sys
import tempfile
from pathlib import Path

from benchmarking import ASRPIPE, measured

from asrpipe.audio import read_audio_info
from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.kaldi.tables import read_table, write_table
from asrpipe.markdown import table
from asrpipe.pipeline.stages import STAGES

HOURS = (5, 50)
SETTINGS = [
    "features={speeds: 1, dither: 0}",
    "align={hours: 0.3, rounds: 1, pdfs: 120}",
    "model.encoder={dim: 32, layers: 2, channels: 4, front_blocks: 0}",
    "train={epochs: 1, batch_frames: 10000, mmi: null}",
]


def repeat(source: Path, folder: Path, hours: float) -> Path:
    recordings = read_data_dir(source).recordings
    wanted = round(3600 * hours * len(recordings) / sum(read_audio_info(recording).seconds for recording in recordings))
    copies = [(recordings[number % len(recordings)].id, number) for number in range(wanted)]
    tables = {name: read_table(source / name) for name in ("text", "utt2spk")}
    for name, rows in (tables | {"wav.scp": {recording.id: recording.source for recording in recordings}}).items():
        write_table(folder / name, {f"{key}-{number}": rows[key] for key, number in copies})
    return folder


def measure(source: Path, hours: float) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [*ASRPIPE, "run", "hybrid", f"exp_dir={scratch}/exp", f"cache_dir={scratch}/cache", *SETTINGS]
        for name, length in {"train": hours, "dev": 0.05, "test": hours / 10}.items():
            command.append(f"data.{name}={repeat(source, Path(scratch, name), length)}")
        return ["{:.1f} s, {} MB".format(*measured([*command, f"--stop-stage={stage}"])) for stage in STAGES]


if __name__ == "__main__":
    columns = [measure(Path(sys.argv[1]).absolute(), hours) for hours in HOURS]
    print(table(["stage", *(f"{hours} h" for hours in HOURS)], list(zip(STAGES, *columns, strict=True))))
