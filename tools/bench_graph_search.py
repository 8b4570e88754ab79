"""Our graph search against Kaldi's on one core, at equal pruning, on real scores and a 20,000-word HCLG.

usage: python tools/bench_decoders.py DATA WORK graph_search

DATA holds LibriSpeech/ and kaldi-librispeech/. The scores are made with Kaldi, once, in WORK.
"""

import lzma
import os
import subprocess
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import soundfile
from benchmarking import ASRPIPE, KALDI, median_seconds, run, two_thread_speedup, use_cores

from asrpipe.cli import main as run_in_process
from asrpipe.config.data import CorpusConfig
from asrpipe.corpora.librispeech import LibriSpeech
from asrpipe.decoding.graph import load_graph
from asrpipe.decoding.graph_decoder import GraphDecoder
from asrpipe.decoding.graph_search import SearchOptions
from asrpipe.kaldi.datadir import write_data_dir
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_symbols, read_table, read_text, write_table
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.lattices.weights import Weights
from asrpipe.markdown import table
from asrpipe.scoring.wer import score
from asrpipe.workers import map_in_threads

BEAM = 13.0
ACOUSTIC_SCALE = 0.083
PRUNING = [f"--beam={BEAM:g}", "--max-active=7000", f"--acoustic-scale={ACOUSTIC_SCALE}"]
# A shell script in which $0 is the folder of the Kaldi system.
SCORES_SCRIPT = """
compute-mfcc-feats --use-energy=false --dither=0 scp:wav.scp ark:mfcc.ark
compute-cmvn-stats --spk2utt=ark:spk2utt ark:mfcc.ark ark:cmvn.ark
subset-feats --include=$0/decode_test-mini/bench30.list ark:mfcc.ark ark:- |
  apply-cmvn --utt2spk=ark:utt2spk ark:cmvn.ark ark:- ark:- |
  splice-feats --left-context=3 --right-context=3 ark:- ark:- |
  transform-feats $0/final.mat ark:- ark:- |
  transform-feats --utt2spk=ark:utt2spk ark:$0/decode_test-mini/trans.1 ark:- ark:- |
  gmm-compute-likes $0/final.mdl ark:- ark:partial.ark
mv partial.ark scores.ark
"""


def prepare(data: Path, system: Path) -> None:
    """Write the references, the graph and the Kaldi system's scores into the current folder."""
    test = LibriSpeech(CorpusConfig(root=data / "LibriSpeech"), Path()).read("test-mini")
    write_data_dir(Path(), test)
    for recording in test.recordings:
        samples, rate = soundfile.read(recording.source)
        soundfile.write(f"{recording.id}.wav", samples, rate)
    write_table(Path("wav.scp"), {recording.id: f"{recording.id}.wav" for recording in test.recordings})
    chosen = read_table(system / "decode_test-mini/bench30.list")
    text = test.text or {}
    write_table(Path("ref"), {key: text[key] for key in chosen})
    Path("HCLG.fst").write_bytes(lzma.decompress((system / "graph/HCLG.fst.xz").read_bytes()))
    for name in ("words.txt", "phones"):
        Path(name).unlink(missing_ok=True)
        Path(name).symlink_to(system / "graph" / name)
    environment = {"PATH": f"{KALDI}{os.pathsep}{os.environ['PATH']}"}
    script = ["bash", "-eo", "pipefail", "-c", SCORES_SCRIPT, str(system)]
    subprocess.run(script, env=environment, check=True, capture_output=True)


def wer(path: Path) -> float:
    """Return the %WER of a file of hypotheses. Kaldi's .tra files hold word ids in place of words."""
    hypotheses = read_text(path)
    if path.suffix == ".tra":
        words = read_symbols(Path("words.txt"))
        hypotheses = {key: [words[int(word_id)] for word_id in ids] for key, ids in hypotheses.items()}
    return score(read_text(Path("ref")), hypotheses, "ref").percent


def search_speedup(system: Path) -> float:
    """Return the speed-up of two threads over one, with the graph and the scores already loaded."""
    model = read_transition_model(system / "final.mdl")
    graph = load_graph(Path(), model.pdfs)
    decoder = GraphDecoder(graph, SearchOptions(beam=BEAM), model, kaldi_scales=True)
    search = partial(decoder.search, weights=Weights(1 / ACOUSTIC_SCALE))
    matrices = [matrix for _, matrix in read_matrices("ark:scores.ark")]
    return two_thread_speedup(lambda threads: list(map_in_threads(search, matrices, threads)))


def compare(
    task: str, kaldi_command: Sequence[object], kaldi_output: Path, our_arguments: list[str], our_output: Path
) -> list[list[str]]:
    """Time Kaldi and asrpipe on one task, and return a table row for each way of running it."""
    run_in_process(our_arguments)  # to warm up
    runs: dict[str, Callable[[], object]] = {
        "Kaldi": partial(run, kaldi_command),
        "asrpipe": partial(run, [*ASRPIPE, *our_arguments]),
        "asrpipe, once started": partial(run_in_process, our_arguments),
    }
    seconds = median_seconds(runs, rounds=3)
    rows = []
    for name in runs:
        speedup = seconds["Kaldi"] / seconds[name]
        output = kaldi_output if name == "Kaldi" else our_output
        rows.append([task, name, f"{seconds[name]:.2f}", f"{speedup:.2f}", f"{wer(output):.2f}"])
    return rows


def main(data: Path, work: Path) -> None:
    os.chdir(work)
    system = data / "kaldi-librispeech/hybrid"
    if not Path("scores.ark").exists():
        prepare(data, system)
    kaldi = [*PRUNING, "--allow-partial=true", system / "final.mdl", "HCLG.fst", "ark:scores.ark"]
    ours = ["decode", ".", "ark:scores.ark", f"--model={system}/final.mdl", *PRUNING]

    run_in_process([*ours, "best"])  # compiles, or loads what was compiled
    command_speedup = two_thread_speedup(lambda threads: run_in_process([*ours, "best", f"--nj={threads}"]))
    speedup_in_search = search_speedup(system)

    use_cores(1)
    rows = compare(
        "best path",
        kaldi_command=[KALDI / "decode-faster-mapped", *kaldi, "ark,t:faster.tra"],
        kaldi_output=Path("faster.tra"),
        our_arguments=[*ours, "best", "--nj=1"],
        our_output=Path("best/hyp.txt"),
    )
    print(table(["task", "decoder", "seconds", "speed-up", "%WER"], rows))
    print(f"two threads against one: {command_speedup:.2f}; in the search alone, {speedup_in_search:.2f}")
