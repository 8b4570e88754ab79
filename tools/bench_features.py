"""`asrpipe features` against Kaldi on one core: whole processes, from WAV files to an ark and its scp.

usage: tools/bench_features.py AUDIO_FOLDER
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import soundfile
from benchmarking import ASRPIPE, KALDI, race, run, use_cores

from asrpipe.corpora.corpus import AUDIO_SUFFIXES
from asrpipe.files import remove
from asrpipe.kaldi.tables import write_table
from asrpipe.markdown import table

CASES = ["fbank num_mel_bins=80 dither=0", "fbank num_mel_bins=40 dither=0", "fbank num_mel_bins=80"]


def copy_as_wav(source: Path, folder: Path) -> float:
    """Kaldi reads nothing else. Returns the hours."""
    files, seconds = {}, 0.0
    for number, path in enumerate(path for path in sorted(source.rglob("*")) if path.suffix in AUDIO_SUFFIXES):
        samples, rate = soundfile.read(path, dtype="int16")
        files[f"{number:07d}"] = folder / f"{number}.wav"
        soundfile.write(folder / f"{number}.wav", samples, rate)
        seconds += len(samples) / rate
    write_table(folder / "wav.scp", files)
    return seconds / 3600


def main(source: Path, scratch: Path) -> None:
    print(f"{copy_as_wav(source, scratch):.2f} hours of audio")
    use_cores(1)
    rows = []

    def clean() -> None:
        for path in (scratch / "kaldi.ark", scratch / "ours"):
            remove(path)

    for case in CASES:
        kind, *options = case.split()
        kaldi = [KALDI / f"compute-{kind}-feats", *(f"--{option.replace('_', '-')}" for option in options)]
        kaldi += [f"scp:{scratch}/wav.scp", f"ark,scp:{scratch}/kaldi.ark,{scratch}/kaldi.scp"]
        ours = [*ASRPIPE, "features", scratch, scratch / "ours", "--nj=1", f"type={kind}", *options]
        seconds = race({"kaldi": partial(run, kaldi), "ours": partial(run, ours)}, rounds=5, before=clean)
        rows.append([case, *(f"{value:.2f}" for value in (*seconds.values(), seconds["kaldi"] / seconds["ours"]))])
    print(table(["options", "Kaldi, s", "asrpipe, s", "speed-up"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
