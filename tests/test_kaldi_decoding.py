"""`asrpipe decode` in the place of latgen-faster-mapped."""

import gzip
import re
import shutil

import kaldiio
import numpy as np
import pytest
from builders import asrpipe

from asrpipe.errors import InputError
from asrpipe.kaldi.rspecifier import read_matrices
from asrpipe.kaldi.tables import read_table, read_text
from asrpipe.kaldi.transition_model import read_transition_model

PRUNING = ("--beam=20", "--max-active=7000", "--acoustic-scale=0.1")


@pytest.fixture(scope="module")
def system(shared):
    return shared / "kaldi-an4/hybrid"


def decode(system, out, *options, scores=None, graph=None, status=0):
    arguments = [graph or system / "graph", scores or f"scp:{system}/decode/loglikes.scp", out]
    return asrpipe("decode", *arguments, "--model", system / "final.mdl", *PRUNING, *options, status=status)


@pytest.fixture(scope="module")
def decoded(system, tmp_path_factory):
    out = tmp_path_factory.mktemp("decoded")
    decode(system, out, "--lattice-beam=10", "--nbest=5")
    return out


def test_best_paths_equal_kaldis(system, decoded, tmp_path):
    decode(system, tmp_path, "--nj=1")
    assert read_text(tmp_path / "hyp.txt") == read_text(decoded / "hyp.txt") == read_text(system / "decode/hyp.txt")
    assert not (tmp_path / "lat.1.gz").exists()


def test_n_best_lists_and_their_costs_equal_kaldis(system, decoded):
    ours, theirs = read_text(decoded / "nbest.txt"), read_text(system / "decode/nbest5.txt")
    assert ours == theirs
    for cost in ("graph_cost", "acoustic_cost"):
        ours, theirs = (
            read_table(path) for path in (decoded / f"nbest.{cost}.txt", system / f"decode/nbest5.{cost}.txt")
        )
        assert list(map(float, ours.values())) == pytest.approx(list(map(float, theirs.values())), rel=1e-4)


def test_word_times_equal_kaldis(system, decoded):
    ours = [line.split() for line in (decoded / "hyp.ctm").read_text().splitlines()]
    assert [row[:5] for row in ours] == [line.split() for line in (system / "decode/hyp.ctm").read_text().splitlines()]
    assert 0 < min(float(row[5]) for row in ours) < 0.7 and max(float(row[5]) for row in ours) == 0.99


@pytest.mark.parametrize("weight", [7, 12, 17])
def test_kaldi_reads_our_lattices_and_our_sweep_finds_its_words(system, decoded, kaldi, tmp_path, weight):
    answer = system / f"decode/hyp.lmwt{weight}.txt"
    best = f"lattice-best-path --acoustic-scale={1 / weight} 'ark:gunzip -c {decoded}/lat.1.gz |' ark,t:-"
    words = dict(line.split()[::-1] for line in (system / "graph/words.txt").read_text().splitlines())
    by_kaldi = {key: [words[n] for n in numbers] for key, *numbers in map(str.split, kaldi(best).splitlines())}
    assert by_kaldi == read_text(answer)
    decode(system, tmp_path, "--lattice-beam=10", "--ref", answer)
    assert (tmp_path / f"wer_{weight}_0.0").read_text().startswith("%WER 0.00 ")
    assert (tmp_path / "oracle_wer").read_text().startswith("%WER 0.00 ")


def test_the_sweep_widens_past_kaldis_grid(system, tmp_path):
    decode(system, tmp_path / "heavy", "--acoustic-scale=0.02")
    decode(system, tmp_path, "--lattice-beam=15", "--ref", tmp_path / "heavy/hyp.txt")
    assert float((tmp_path / "scoring_kaldi/best_wer").read_text().split("wer_")[-1].split("_")[0]) > 17


def test_rescoring_with_the_graphs_own_lm_changes_nothing(system, decoded, tmp_path):
    decode(system, tmp_path, "--rescore", *[system / "lang/train_3gram.arpa"] * 2)
    assert read_text(tmp_path / "hyp.txt") == read_text(decoded / "hyp.txt")


def test_a_chain_system_needs_no_options(shared, tmp_path):
    chain = shared / "kaldi-an4/chain"
    arguments = ("decode", chain / "graph", f"ark:{chain}/output.ark", tmp_path, "--model", chain / "final.mdl")
    asrpipe(*arguments)
    assert read_text(tmp_path / "hyp.txt") == read_text(chain / "hyp.txt")
    assert asrpipe("score", chain / "ref.txt", tmp_path / "hyp.txt").out.startswith("%WER 24.17 ")
    seconds = {key: 0.03 * len(scores) for key, scores in read_matrices(f"ark:{chain}/output.ark")}
    ends = {key: float(start) + float(length) for key, _, start, length, _ in ctm_rows(tmp_path / "hyp.ctm")}
    assert all(0.5 * seconds[key] < end <= seconds[key] + 1e-6 for key, end in ends.items())
    assert float(asrpipe(*arguments, "--ref", chain / "ref.txt").out.split()[1]) <= 24.17


def ctm_rows(path):
    return [line.split() for line in path.read_text().splitlines()]


def test_sclite_takes_the_ctm_by_recording(system, sctk, tmp_path):
    said = read_text(system / "decode/hyp.txt")
    places = {key: (f"call-{'AB'[number % 2]}", 100 - 10 * number) for number, key in enumerate(said)}
    segments = [f"{key} {side} {start} {start + 9}\n" for key, (side, start) in places.items()]
    (tmp_path / "segments").write_text("".join(segments))
    (tmp_path / "reco2file_and_channel").write_text("call-A call A\ncall-B call B\n")
    lines = [f"call {side[-1]} s {start} {start + 9} {' '.join(said[key])}\n" for key, (side, start) in places.items()]
    (tmp_path / "stm").write_text("".join(sorted(lines, key=lambda line: (line[5], int(line.split()[3])))))
    decode(system, tmp_path / "out", "--data", tmp_path)
    table = sctk(f"sclite -r {tmp_path}/stm stm -h {tmp_path}/out/recordings.ctm ctm -f 0 -o rsum stdout")
    words = sum(map(len, said.values()))
    assert re.search(rf"Sum +\| +10 +{words} +\| +{words} +0 +0 +0 ", table), table


def test_transition_ids_in_binary_and_text(system, tmp_path):
    (tmp_path / "text.mdl").write_bytes(gzip.decompress((system / "transition_model.txt.gz").read_bytes()))
    model = read_transition_model(system / "final.mdl")
    np.testing.assert_equal(vars(read_transition_model(tmp_path / "text.mdl")), vars(model))
    pdfs, phones = read_text(system / "pdf.1.txt.gz"), read_text(system / "phones_per_frame.1.txt.gz")
    with gzip.open(system / "ali.1.gz") as alignments:
        for key, ids in kaldiio.load_ark(alignments):
            assert (model.pdfs[ids].tolist(), model.phones[ids].tolist()) == tuple(
                list(map(int, t[key])) for t in (pdfs, phones)
            )


CHAIN = """<TransitionModel> <Topology> <TopologyEntry> <ForPhones> 1 2 </ForPhones>
<State> 0 <ForwardPdfClass> 0 <SelfLoopPdfClass> 1 <Transition> 0 0.5 <Transition> 1 0.5 </State>
<State> 1 </State> </TopologyEntry> </Topology>
<Tuples> 2  1 0 0 1  2 0 3 2 </Tuples> <LogProbs> [ 0 -0.69 -0.69 -0.69 -0.69 ] </LogProbs> </TransitionModel>
"""


def test_tuples(kaldi, tmp_path):
    (tmp_path / "text").write_text(CHAIN)
    (tmp_path / "ali").write_text("a 2 1 1 4 3 4\n")
    kaldi(f"copy-transition-model {tmp_path}/text {tmp_path}/binary")
    expected = list(map(int, kaldi(f"ali-to-pdf {tmp_path}/binary ark:{tmp_path}/ali ark,t:-").split()[1:]))
    for name in ("text", "binary"):
        model, ids = read_transition_model(tmp_path / name), np.array([2, 1, 1, 4, 3, 4])
        assert model.pdfs[ids].tolist() == expected and model.phone_starts(ids).tolist() == [0, 3, 5]


@pytest.mark.parametrize(
    ("form", "rspecifier"),
    [(form, "scp:{}.scp") for form in ("float", "text", "cm", "cm2", "cm3", "ranges", "single")]
    + [("cm", "ark,s,cs:cat {}.ark |"), ("text", "ark,t:{}.ark"), ("double", "ark:gzip -c {}.ark | gunzip |")],
)
def test_rspecifiers(shared, monkeypatch, form, rspecifier):
    monkeypatch.chdir(shared / "kaldi-an4")
    ours = dict(read_matrices(rspecifier.format(f"features/forms/{form}")))
    expected = dict(kaldiio.load_ark(f"features/forms/{form}.expected.txt"))
    assert list(ours) == list(expected)
    for key, matrix in ours.items():
        np.testing.assert_allclose(matrix, expected[key], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize(
    ("content", "rspecifier", "message"),
    [
        ("a [ 1 2\n 3 ]", "ark:{}", "'a' at offset 2: row 1 has 1 values"),
        ("a [ 1 2", "ark:{}", "ends before"),
        ("a [ 1 ]\na [ 1 ]", "ark:{}", "appears twice"),
        ("", "ark:{}", "is empty"),
        ("a [ 1 ]\n", "ark:cat {}; echo oh >&2; exit 4 |", "exit code 4: oh"),
        ("a nowhere.ark:2", "scp:{}", "x:1: .*nowhere.ark: No such file"),
        ("a [ 1 ]", "{}", "is not an rspecifier"),
    ],
)
def test_bad_tables(tmp_path, content, rspecifier, message):
    (tmp_path / "x").write_text(content)
    with pytest.raises(InputError, match=message):
        list(read_matrices(rspecifier.format(tmp_path / "x")))


def test_bad_input_gets_its_own_message_and_leaves_the_earlier_output(system, shared, decoded, tmp_path):
    out, graph = shutil.copytree(decoded, tmp_path / "out"), tmp_path / "graph"
    for name, matrix in {
        "nan": np.full((3, int((system / "graph/num_pdfs").read_text())), np.nan),
        "narrow": np.zeros((3, 9)),
    }.items():
        kaldiio.save_ark(str(tmp_path / name), {"utt": matrix.astype(np.float32)})
    assert (
        "utterance utt: frame 0 has a score that is NaN"
        in decode(system, out, scores=f"ark:{tmp_path}/nan", status=2).err
    )
    assert "have 9 columns, but the model has" in decode(system, out, scores=f"ark:{tmp_path}/narrow", status=2).err
    other = shared / "kaldi-librispeech/hybrid/final.mdl"
    assert "the graph is for 488 pdfs" in decode(system, out, "--model", other, status=2).err
    assert "add --model" in asrpipe("decode", system / "graph", f"ark:{system}/decode/loglikes.ark", out, status=2).err
    graph.mkdir()
    shutil.copy(system / "graph/words.txt", graph)
    (graph / "HCLG.fst").write_bytes((system / "graph/HCLG.fst").read_bytes()[:-100])
    assert "truncated" in decode(system, out, graph=graph, status=2).err
    assert sorted(path.name for path in out.iterdir()) == sorted(path.name for path in decoded.iterdir())
