"""Our graph search against Kaldi's on one core, at equal pruning, on real scores and a 20,000-word HCLG.

DATA holds LibriSpeech/ and kaldi-librispeech/. The scores are made with Kaldi, once, in WORK.
"""

import lzma
import os
import subprocess
from functools import partial
from pathlib import Path

import soundfile
from benchmarking import ASRPIPE, KALDI, race, run, use_cores

from asrpipe.cli import main as asrpipe
from asrpipe.config.data import CorpusConfig
from asrpipe.corpora.librispeech import LibriSpeech
from asrpipe.decoding.graph import load_graph
from asrpipe.decoding.graph_decoder import GraphDecoder
from asrpipe.decoding.graph_search import SearchOptions
from asrpipe.decoding.grid import Weights
from asrpipe.kaldi.datadir import write_data_dir
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_symbols, read_table, read_text, write_table
from asrpipe.kaldi.transition_model import read_transition_model
from asrpipe.markdown import table
from asrpipe.scoring.wer import score
from asrpipe.workers import map_in_threads

PRUNING = ["--beam=13", "--max-active=7000", "--acoustic-scale=0.083"]
SCORES = """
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
    test = LibriSpeech(CorpusConfig(root=data / "LibriSpeech"), Path()).read("test-mini")
    write_data_dir(Path(), test)
    for recording in test.recordings:
        soundfile.write(f"{recording.id}.wav", *soundfile.read(recording.source))
    write_table(Path("wav.scp"), {recording.id: f"{recording.id}.wav" for recording in test.recordings})
    chosen = read_table(system / "decode_test-mini/bench30.list")
    write_table(Path("ref"), {key: (test.text or {})[key] for key in chosen})
    Path("HCLG.fst").write_bytes(lzma.decompress((system / "graph/HCLG.fst.xz").read_bytes()))
    for name in ("words.txt", "phones"):
        Path(name).unlink(missing_ok=True)
        Path(name).symlink_to(system / "graph" / name)
    path = {"PATH": f"{KALDI}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-eo", "pipefail", "-c", SCORES, system], env=path, check=True, capture_output=True)


def wer(hypotheses: str) -> str:
    words, text = read_symbols(Path("words.txt")), read_text(Path(hypotheses))
    if hypotheses.endswith(".tra"):
        text = {key: [words[int(number)] for number in numbers] for key, numbers in text.items()}
    return f"{score(read_text(Path('ref')), text, 'ref').percent:.2f}"


def gain_of_two_threads(system: Path) -> float:
    """With the graph and the scores already loaded."""
    model = read_transition_model(system / "final.mdl")
    decoder = GraphDecoder(load_graph(Path(), model.pdfs), SearchOptions(beam=13.0), model, kaldi_scales=True)
    search = partial(decoder.search, weights=Weights(1 / 0.083))
    matrices = [matrix for _, matrix in read_matrices("ark:scores.ark")]
    seconds = race({jobs: partial(lambda n: list(map_in_threads(search, matrices, n)), int(jobs)) for jobs in "12"}, 5)
    return seconds["1"] / seconds["2"]


def main(data: Path, work: Path) -> None:
    os.chdir(work)
    system = data / "kaldi-librispeech/hybrid"
    if not Path("scores.ark").exists():
        prepare(data, system)
    kaldi = [*PRUNING, "--allow-partial=true", system / "final.mdl", "HCLG.fst", "ark:scores.ark"]
    ours = ["decode", ".", "ark:scores.ark", f"--model={system}/final.mdl", *PRUNING]
    lattices = ["--lattice-beam=6", "--ref=ref"]
    faster = [KALDI / "decode-faster-mapped", *kaldi, "ark,t:faster.tra"]
    latgen = [KALDI / "latgen-faster-mapped", "--lattice-beam=6", *kaldi, "ark:lat.ark", "ark,t:latgen.tra"]
    asrpipe([*ours, "best"])  # compiles, or loads what was compiled
    threads = race({jobs: partial(asrpipe, [*ours, "best", f"--nj={jobs}"]) for jobs in "12"}, 5)
    in_search = gain_of_two_threads(system)
    use_cores(1)
    rows = []
    for task, peer, options, out in (("best path", faster, [], "best"), ("lattices, sweep", latgen, lattices, "swept")):
        command = [*ours, out, "--nj=1", *options]
        asrpipe(command)
        contestants = {"Kaldi": partial(run, peer), "asrpipe": partial(run, [*ASRPIPE, *command])}
        seconds = race({**contestants, "asrpipe, once started": partial(asrpipe, command)}, 3)
        for name, value in seconds.items():
            hypotheses = str(peer[-1]).partition(":")[2] if name == "Kaldi" else f"{out}/hyp.txt"
            rows.append([task, name, f"{value:.2f}", f"{seconds['Kaldi'] / value:.2f}", wer(hypotheses)])
    print(table(["task", "decoder", "seconds", "speed-up", "%WER"], rows))
    print(f"two threads against one: {threads['1'] / threads['2']:.2f}; in the search alone, {in_search:.2f}")
