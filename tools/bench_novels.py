"""What a large text costs and gains: its LMs, its graph, guessed pronunciations, and the released model's WER.

usage: python tools/bench_novels.py DATA WORK [costs] [pruning] [pronunciations] [neural]
"""

import lzma
import shutil
import sys
from pathlib import Path

from benchmarking import ASRPIPE, run, time_and_memory, use_cores
from recognition_data import System, released_systems

from asrpipe.files import read_json
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.kneser_ney import train_kneser_ney
from asrpipe.lang.letter_to_sound import LetterToSound
from asrpipe.lang.lexicon import read_lexicon
from asrpipe.lang.lm_lookup import perplexity
from asrpipe.lang.lm_pruning import prune_lm
from asrpipe.markdown import table
from asrpipe.scoring.wer import score

NOVELS = "novels/novels.txt.xz"
NEURAL_LM = "distilbert/distilgpt2"


def evaluation(data: Path, system: System) -> list[object]:
    sets = ["--data", system.test, "--out", system.work / "novels", f"data.dev={system.dev}"]
    return [*ASRPIPE, "evaluate", system.checkpoint, *sets, "lang.lm=null", f"lang.lm_text=[{data / NOVELS}]"]


def print_results(name: str, system: System) -> None:
    rows = read_json(system.work / "novels/results.json")
    print(f"{name}:", ", ".join(f"{row['wer']:.2f}% on {row['set']}" for row in rows))


def costs(data: Path, system: System) -> None:
    out = system.work / "novels"
    shutil.rmtree(out, ignore_errors=True)
    commands = {
        "a 4-gram": [*ASRPIPE, "lm", "train", data / NOVELS, system.work / "novels.arpa", "--order=4"],
        "evaluate, with its LM and graph": [*evaluation(data, system), f"cache_dir={out}/cache"],
    }
    rows = []
    for name, command in commands.items():
        seconds, megabytes = time_and_memory(command)
        rows.append([name, f"{seconds:.0f}", str(megabytes)])
    print(table(["task", "seconds", "peak MB"], rows))
    print_results("the trigram", system)


def neural(data: Path, system: System) -> None:
    run([*evaluation(data, system), f"decoders.graph.neural_lm={NEURAL_LM}"])
    print_results(NEURAL_LM, system)


def pruning(data: Path, system: System) -> None:
    with lzma.open(data / NOVELS, "rt") as file:
        sentences = list(map(str.split, file))
    dev = list(read_text(system.dev / "text").values())
    whole = train_kneser_ney(sentences, 3)
    rows = []
    for min_count in (2, 3, 10):
        cut = train_kneser_ney(sentences, 3, min_count=min_count)
        models = (cut, prune_lm(whole, max_ngrams=sum(cut.sizes)))
        perplexities = (f"{perplexity(model, dev)['ppl_without_oovs']:.1f}" for model in models)
        rows.append([str(min_count), f"{sum(cut.sizes):,}", *perplexities])
    print(table(["least count", "n-grams", "perplexity, cut off", "pruned"], rows))


def pronunciations(data: Path, system: System) -> None:
    lexicon = read_lexicon(data / "kaldi-librispeech/lexicon.txt")
    held_out = sorted(lexicon)[::10]
    guesses = LetterToSound({word: lexicon[word] for word in lexicon.keys() - held_out}).guess(held_out)
    said = {word: list(next(iter(lexicon[word]))) for word in held_out}
    guessed = {word: list(next(iter(guesses.get(word, [()])))) for word in held_out}
    print(f"{score(said, guessed, 'the lexicon').percent:.2f}% phone errors in {len(held_out)} words")


if __name__ == "__main__":
    data_folder = Path(sys.argv[1]).resolve()
    librispeech = released_systems(data_folder, Path(sys.argv[2]).resolve())["20k"]
    use_cores(1)
    parts = {part.__name__: part for part in (costs, pruning, pronunciations, neural)}
    for part_name in sys.argv[3:] or parts:
        parts[part_name](data_folder, librispeech)
