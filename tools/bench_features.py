"""`asrpipe features` against Kaldi on one core: whole processes, from WAV files to an ark and its scp.

usage: python tools/bench_features.py AUDIO_FOLDER
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import soundfile
from benchmarking import ASRPIPE, KALDI, median_seconds, run, use_cores

from asrpipe.corpora.corpus import AUDIO_SUFFIXES
from asrpipe.files import remove
from asrpipe.kaldi.tables import write_table
from asrpipe.markdown import table

CASES = ["fbank num_mel_bins=80 dither=0", "fbank num_mel_bins=40 dither=0", "fbank num_mel_bins=80"]


def copy_as_wav(source: Path, folder: Path) -> float:
    """Copy the audio to WAV files, the only kind that Kaldi reads, and write a wav.scp. Returns the hours of audio."""
    audio_paths = [path for path in sorted(source.rglob("*")) if path.suffix in AUDIO_SUFFIXES]
    files = {}
    seconds = 0.0
    for number, path in enumerate(audio_paths):
        samples, rate = soundfile.read(path, dtype="int16")
        wav_path = folder / f"{number}.wav"
        soundfile.write(wav_path, samples, rate)
        files[f"{number:07d}"] = wav_path
        seconds += len(samples) / rate
    write_table(folder / "wav.scp", files)
    return seconds / 3600


def main(source: Path, scratch: Path) -> None:
    hours = copy_as_wav(source, scratch)
    print(f"{hours:.2f} hours of audio")
    use_cores(1)
    rows = []

    def remove_outputs() -> None:
        for path in (scratch / "kaldi.ark", scratch / "ours"):
            remove(path)

    for case in CASES:
        kind, *options = case.split()
        kaldi_options = [f"--{option.replace('_', '-')}" for option in options]
        kaldi_tables = [f"scp:{scratch}/wav.scp", f"ark,scp:{scratch}/kaldi.ark,{scratch}/kaldi.scp"]
        kaldi = [KALDI / f"compute-{kind}-feats", *kaldi_options, *kaldi_tables]
        ours = [*ASRPIPE, "features", scratch, scratch / "ours", "--nj=1", f"type={kind}", *options]
        runs = {"kaldi": partial(run, kaldi), "ours": partial(run, ours)}
        seconds = median_seconds(runs, rounds=5, before=remove_outputs)
        speedup = seconds["kaldi"] / seconds["ours"]
        rows.append([case, f"{seconds['kaldi']:.2f}", f"{seconds['ours']:.2f}", f"{speedup:.2f}"])
    print(table(["options", "Kaldi, s", "asrpipe, s", "speed-up"], rows))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(sys.argv[1]), Path(temporary))
