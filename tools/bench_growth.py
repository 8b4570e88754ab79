"""Time and peak memory of each stage's real work, on 5 hours and on 50.

usage: python tools/bench_growth.py DATA_DIR

The hours are copies of DATA_DIR under new ids, and the test set is a tenth as long. A small hybrid is trained from a
flat start, for one epoch.
"""

import sys
import tempfile
from pathlib import Path

from benchmarking import ASRPIPE, time_and_memory

from asrpipe.audio import read_audio_info
from asrpipe.kaldi.datadir import read_data_dir
from asrpipe.kaldi.tables import read_table, write_table
from asrpipe.markdown import table
from asrpipe.pipeline.stages import STAGES

HOURS = (5, 50)
DEV_HOURS = 0.05
SETTINGS = [
    "features={speeds: 1, dither: 0}",
    "align={hours: 0.3, rounds: 1, pdfs: 120}",
    "model.encoder={dim: 32, layers: 2, channels: 4, front_blocks: 0}",
    "train={epochs: 1, batch_frames: 10000, mmi: null}",
]


def repeat(source: Path, folder: Path, hours: float) -> None:
    """Write a data directory of about this many hours, by repeating the recordings of `source` under new ids."""
    recordings = read_data_dir(source).recordings
    source_seconds = sum(read_audio_info(recording).seconds for recording in recordings)
    count = round(3600 * hours * len(recordings) / source_seconds)
    original_ids = [recordings[number % len(recordings)].id for number in range(count)]
    tables = {
        "text": read_table(source / "text"),
        "utt2spk": read_table(source / "utt2spk"),
        "wav.scp": {recording.id: recording.source for recording in recordings},
    }
    for name, rows in tables.items():
        write_table(folder / name, {f"{key}-{number}": rows[key] for number, key in enumerate(original_ids)})


def measure(source: Path, hours: float) -> list[str]:
    """Run the stages one at a time on this many hours, and return each one's time and memory as a table cell."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [*ASRPIPE, "run", "hybrid", f"exp_dir={scratch}/exp", f"cache_dir={scratch}/cache", *SETTINGS]
        for name, set_hours in {"train": hours, "dev": DEV_HOURS, "test": hours / 10}.items():
            folder = Path(scratch, name)
            repeat(source, folder, set_hours)
            command.append(f"data.{name}={folder}")
        cells = []
        for stage in STAGES:
            seconds, megabytes = time_and_memory([*command, f"--stop-stage={stage}"])
            cells.append(f"{seconds:.1f} s, {megabytes} MB")
        return cells


def main(source: Path) -> None:
    columns = [measure(source, hours) for hours in HOURS]
    titles = [f"{hours} h" for hours in HOURS]
    rows = list(zip(STAGES, *columns, strict=True))
    print(table(["stage", *titles], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
