"""`asrpipe lattice`, beside Kaldi's programs on Kaldi's lattices, and on those of our own experiments."""

import gzip
import shutil

import pytest
from builders import asrpipe

from asrpipe.kaldi.tables import read_symbols, read_text
from asrpipe.lattices.archive import read_lattices


@pytest.fixture(scope="module")
def system(shared):
    return shared / "kaldi-an4/hybrid"


@pytest.fixture(scope="module")
def ark(system):
    return f"'ark:gunzip -c {system}/decode/lat.1.gz |'"


def lattice(*arguments):
    return asrpipe("lattice", *arguments).out


def table(text):
    return {key: words for key, *words in map(str.split, text.splitlines())}


def in_words(text, system):
    words = read_symbols(system / "graph/words.txt")
    return {key: [words[int(word)] for word in ids] for key, ids in table(text).items()}


@pytest.mark.parametrize("weight", [7, 12, 17])
def test_best_paths_equal_kaldis(system, weight):
    found = lattice("best", system / "decode", f"--lm-weight={weight}")
    assert table(found) == read_text(system / f"decode/hyp.lmwt{weight}.txt")


@pytest.mark.parametrize("form", ["ark,t:-", "--write-compact=false ark:-", "--write-compact=false ark,t:-"])
def test_text_and_state_level_archives_give_the_same_words_and_times(system, ark, kaldi, tmp_path, form):
    kaldi(f"lattice-copy {form.rpartition(' ')[0]} {ark} {form.split()[-1]} > {tmp_path}/lats")
    options = ("--graph", system / "graph", "--model", system / "final.mdl", "--format=ctm")
    found = lattice("best", f"ark:cat {tmp_path}/lats |", *options)
    assert found == lattice("best", system / "decode/lat.1.gz", "--format=ctm")
    expected = (system / "decode/hyp.ctm").read_text().splitlines()
    assert [line.split()[:5] for line in found.splitlines()] == [line.split() for line in expected]


def test_n_best_lists_equal_kaldis(system):
    found = table(lattice("nbest", system / "decode", "-n", 5, "--costs"))
    assert {key: fields[2:] for key, fields in found.items()} == read_text(system / "decode/nbest5.txt")
    for column, name in enumerate(["graph_cost", "acoustic_cost"]):
        expected = {key: float(cost) for key, [cost] in read_text(system / f"decode/nbest5.{name}.txt").items()}
        assert {key: float(fields[column]) for key, fields in found.items()} == pytest.approx(expected, rel=1e-4)


def test_mbr_words_and_confidences_equal_kaldis(system, ark, kaldi):
    words = read_symbols(system / "graph/words.txt")
    theirs = [line.split() for line in kaldi(f"lattice-to-ctm-conf --acoustic-scale=0.04 {ark} -").splitlines()]
    ours = [
        line.split()
        for line in lattice("best", system / "decode", "--lm-weight=25", "--mbr", "--format=ctm").splitlines()
    ]
    assert [(row[0], row[4]) for row in ours] == [(row[0], words[int(row[4])]) for row in theirs]
    assert [float(row[5]) for row in ours] == pytest.approx([float(row[5]) for row in theirs], abs=0.021)
    assert "[ <eps> " in lattice("best", system / "decode", "--format=network")


def test_the_oracle_equals_kaldis(system, shared, ark, kaldi, tmp_path):
    ids = {word: number for number, word in read_symbols(system / "graph/words.txt").items()}
    said = {key: words[1:] + words[:1] for key, words in read_text(system / "decode/hyp.lmwt17.txt").items()}
    for name, spell in {"ref": str, "ref.int": lambda word: str(ids[word])}.items():
        (tmp_path / name).write_text("".join(f"{key} {' '.join(map(spell, words))}\n" for key, words in said.items()))
    kaldi(f"lattice-oracle {ark} ark:{tmp_path}/ref.int ark:/dev/null ark,t:{tmp_path}/edits")
    errors = sum(int(count) for [count] in read_text(tmp_path / "edits").values())
    assert errors and f"[ {errors} / " in lattice("oracle", system / "decode", tmp_path / "ref")


def test_rescoring_equals_kaldis(system, ark, kaldi, tmp_path):
    old, new, words = system / "lang/train_3gram.arpa", tmp_path / "new.arpa", system / "graph/words.txt"
    asrpipe("lm", "train", system / "data/train/text", new, "--keyed", "--order=4")
    ids = {word: number for number, word in read_symbols(words).items()}
    for arpa in (old, new):
        lines = (line.split() for line in arpa.read_text().splitlines() if "<unk>" not in line)
        as_ids = "".join(" ".join(str(ids.get(field, field)) for field in fields) + "\n" for fields in lines)
        (tmp_path / "ids").write_text(as_ids)
        marks = f"--bos-symbol={ids['<s>']} --eos-symbol={ids['</s>']}"
        kaldi(f"arpa-to-const-arpa {marks} {tmp_path}/ids {tmp_path}/{arpa.stem}.carpa")
    kaldi(
        f"lattice-lmrescore-const-arpa --lm-scale=-1 {ark} {tmp_path}/{old.stem}.carpa ark:- | "
        f"lattice-lmrescore-const-arpa ark:- {tmp_path}/new.carpa ark:{tmp_path}/theirs"
    )
    assert "warning" not in asrpipe("lattice", "rescore", system / "decode", tmp_path / "out", "--lms", old, new).err
    again = asrpipe("lattice", "rescore", tmp_path / "out", tmp_path / "twice", "--lms", old, new)
    assert "no longer have their graph's LM" in again.err
    ours = table(lattice("nbest", tmp_path / "out", "--costs"))
    theirs = table(lattice("nbest", tmp_path / "theirs", "--graph", words, "--costs"))
    assert {key: fields[2:] for key, fields in ours.items()} == {key: fields[2:] for key, fields in theirs.items()}
    assert [float(fields[0]) for fields in ours.values()] == pytest.approx(
        [float(f[0]) for f in theirs.values()], abs=0.01
    )
    assert ours != table(lattice("nbest", system / "decode", "--costs"))


def test_our_lattices_are_determinized_and_about_as_large_as_kaldis(system, kaldi, tmp_path):
    options = ("--model", system / "final.mdl", "--beam=20", "--lattice-beam=10")
    asrpipe("decode", system / "graph", f"scp:{system}/decode/loglikes.scp", tmp_path, *options)
    ours, theirs = (dict(read_lattices(folder / "lat.1.gz")) for folder in (tmp_path, system / "decode"))
    assert 0.7 < sum(len(each.arcs) for each in ours.values()) / sum(len(each.arcs) for each in theirs.values()) < 1.5
    by_kaldi = kaldi(
        f"lattice-to-nbest --acoustic-scale=0.1 --n=5 'ark:gunzip -c {tmp_path}/lat.1.gz |' ark:- | "
        "nbest-to-linear ark:- ark:/dev/null ark,t:-"
    )
    assert in_words(by_kaldi, system) == read_text(system / "decode/nbest5.txt")


def test_a_combination_gives_kaldis_words(system, ark, kaldi, tmp_path):
    scaled = f"lattice-scale --acoustic-scale=0.3 {ark} ark:{tmp_path}/scaled"
    combine = f"lattice-combine --acoustic-scale=0.1 --lat-weights=0.3:0.7 {ark} ark:{tmp_path}/scaled ark:-"
    expected = in_words(kaldi(f"{scaled}; {combine} | lattice-mbr-decode ark:- ark,t:-"), system)
    sources = (system / "decode", tmp_path / "scaled")
    lattice("combine", *sources, tmp_path / "out", "--graph", system / "graph", "--shares=3,7")
    assert read_text(tmp_path / "out/hyp.txt") == expected != read_text(system / "decode/hyp.txt")
    assert table(lattice("best", tmp_path / "out", "--mbr")) == expected


def test_systems_with_other_words_and_frame_rates_combine(system, shared, tmp_path):
    chain, out = shared / "kaldi-an4/chain", tmp_path / "out"
    options = ("--model", chain / "final.mdl", "--lattice-beam=6")
    asrpipe("decode", chain / "graph", f"ark:{chain}/output.ark", tmp_path / "chain", *options)
    outcome = asrpipe("lattice", "combine", tmp_path / "chain", system / "decode", out, "--shares=1000,1")
    assert "missing from some of the systems" in outcome.err
    alone = lattice("best", tmp_path / "chain", "--mbr", "--format=ctm").splitlines()
    combined = {tuple(line.split()[:5]) for line in (out / "hyp.ctm").read_text().splitlines()}
    assert len(combined & {tuple(line.split()[:5]) for line in alone}) > 0.9 * len(alone)


def test_keywords_come_with_their_times_and_their_value(system, tmp_path):
    key, _, start, duration, word = (system / "decode/hyp.ctm").read_text().splitlines()[1].split()
    phrase = " ".join(read_text(system / "decode/hyp.txt")[key][:2])
    (tmp_path / "keywords").write_text(f"{word.lower()}\n{phrase}\nZYXEL\n")
    for reference in ("hyp.txt", "hyp.ctm"):
        options = ("--ref", system / "decode" / reference, "--threshold=0.5")
        outcome = asrpipe("lattice", "search", system / "decode", tmp_path / "keywords", *options)
        assert f"{key} {start} {duration} " in outcome.out and f"YES {phrase}\n" in outcome.out
        assert ";; ATWV 1.0000 for 2 keywords" in outcome.out and "ZYXEL" in outcome.err


@pytest.mark.parametrize("has_lang", [True, False])
def test_an_experiments_decode_folder_needs_no_options(finished, tmp_path, has_lang):
    folder = finished.copy_to(tmp_path / "exp").folder / "decode_graph_test"
    if not has_lang:
        shutil.rmtree(folder / "lat.lang")
    assert lattice("best", folder, "--format=ctm") == (folder / "hyp.ctm").read_text()
    assert lattice("oracle", folder, folder.parent / "data/test/text") == (folder / "oracle_wer").read_text()


def test_bad_input_is_named(system, shared, tmp_path):
    def error(*arguments):
        return asrpipe("lattice", *arguments, status=2).err

    folder = tmp_path / "decode"
    folder.mkdir()
    assert "no lat.1.gz" in error("best", folder)
    shutil.copy(system / "decode/lat.1.gz", folder / "lat.2.gz")
    assert "lat.1.gz is missing" in error("best", folder)
    shutil.copy(folder / "lat.2.gz", folder / "lat.1.gz")
    assert "Add --graph" in error("best", folder)
    assert "appears twice" in error("best", folder, "--graph", system / "graph")
    (tmp_path / "words.txt").write_text("<eps> 0\nA 1\n")
    assert "words.txt lacks" in error("best", folder, "--graph", tmp_path)
    assert "that the model lacks" in error("best", system / "decode", "--model", shared / "kaldi-an4/chain/final.mdl")
    for content in (gzip.decompress((folder / "lat.2.gz").read_bytes())[:-9], b"u1 A B\n", b"u \n0 1 1\n1 0 1\n1\n\n"):
        (tmp_path / "bad").write_bytes(content)
        assert "bad: " in error("best", tmp_path / "bad", "--graph", system / "graph")
    lms = [system / "lang/train_3gram.arpa"] * 2
    assert "would be lost" in error("rescore", folder, folder, "--graph", system / "graph", "--lms", *lms)
