"""Our lattices and confidences beside Kaldi's, from the scores and the graph of bench_graph_search.py.

usage: python tools/bench_decoders.py DATA WORK lattices
"""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from bench_graph_search import ACOUSTIC_SCALE, PRUNING, prepare
from benchmarking import ASRPIPE, KALDI, median_seconds, run, use_cores

from asrpipe.kaldi.ark import write_ark
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_symbols, read_table, read_text, write_table
from asrpipe.lattices.archive import read_lattices
from asrpipe.markdown import table
from asrpipe.scoring.confidences import normalised_cross_entropy
from asrpipe.scoring.edits import align_words

LATTICE_BEAM = "--lattice-beam=6"


def oracle_wer(lattices: str) -> float:
    """By Kaldi's lattice-oracle. A word outside the graph gets an id that no lattice has."""
    ids = {word: str(number) for number, word in read_symbols(Path("words.txt")).items()}
    references = read_text(Path("ref"))
    as_ids = {key: " ".join(ids.get(word, ids["#0"]) for word in words) for key, words in references.items()}
    write_table(Path("ref.int"), as_ids)
    run([KALDI / "lattice-oracle", f"ark:gunzip -c {lattices} |", "ark:ref.int", "ark:/dev/null", "ark,t:edits"])
    return 100 * sum(map(int, read_table(Path("edits")).values())) / sum(map(len, references.values()))


def cross_entropy(*ctms: str) -> float | None:
    """Kaldi's CTM has word ids, and ours has words."""
    spelling = {str(number): word for number, word in read_symbols(Path("words.txt")).items()}
    rows = [line.split() for ctm in ctms for line in Path(ctm).read_text().splitlines()]
    judged = []
    for key, reference in read_text(Path("ref")).items():
        words = [(spelling.get(row[4], row[4]), float(row[5])) for row in rows if row[0] == key]
        edits = [edit for edit in align_words(reference, [word for word, _ in words]) if edit.kind != "D"]
        judged += [(confidence, edit.kind == "C") for (_, confidence), edit in zip(words, edits, strict=True)]
    return normalised_cross_entropy(judged)


def calibrated_ctms(decode: list[str]) -> list[str]:
    """Each half of the utterances is decoded with the calibration that the other half gives."""
    scores, references = list(read_matrices("ark:scores.ark")), read_table(Path("ref"))
    for half in (0, 1):
        write_ark(Path(f"half{half}.ark"), scores[half::2])
        write_table(Path(f"ref{half}"), {key: references[key] for key, _ in scores[half::2]})
        run([*decode, f"ark:half{half}.ark", f"fitted{half}", f"--ref=ref{half}"])
    for half in (0, 1):
        run([*decode, f"ark:half{half}.ark", f"calibrated{half}", f"--calibration=fitted{1 - half}"])
    return ["calibrated0/hyp.ctm", "calibrated1/hyp.ctm"]


def main(data: Path, work: Path) -> None:
    os.chdir(work)
    model = data / "kaldi-librispeech/hybrid/final.mdl"
    if not Path("scores.ark").exists():
        prepare(data, model.parent)
    use_cores(1)
    latgen = [KALDI / "latgen-faster-mapped", *PRUNING, LATTICE_BEAM, "--allow-partial=true", model, "HCLG.fst"]
    decode = [*ASRPIPE, "decode", *PRUNING, LATTICE_BEAM, f"--model={model}", "--nj=1", "."]
    calibrated = calibrated_ctms(decode)  # which also compiles the search
    commands: dict[str, Sequence[object]] = {
        "Kaldi": [*latgen, "ark:scores.ark", "ark:| gzip > kaldi.lat.gz"],
        "asrpipe": [*decode, "ark:scores.ark", "ours"],
    }
    seconds = median_seconds({name: partial(run, command) for name, command in commands.items()}, rounds=5)
    scale = f"--acoustic-scale={ACOUSTIC_SCALE}"
    run([KALDI / "lattice-to-ctm-conf", scale, "ark:gunzip -c kaldi.lat.gz |", "kaldi.ctm"])
    rows = []
    for name, lattices, ctm in [("Kaldi", "kaldi.lat.gz", "kaldi.ctm"), ("asrpipe", "ours/lat.1.gz", "ours/hyp.ctm")]:
        arcs = sum(len(lattice.arcs) for _, lattice in read_lattices(Path(lattices)))
        figures = (seconds[name], Path(lattices).stat().st_size / 1000, oracle_wer(lattices), cross_entropy(ctm))
        rows.append([name, str(arcs), *(f"{figure:.2f}" for figure in figures)])
    print(table(["decoder", "arcs", "seconds", "kB", "oracle %WER", "NCE"], rows))
    print(f"NCE after calibration: {cross_entropy(*calibrated):.2f}")
