import json
import random

from builders import asrpipe

from asrpipe.markdown import table


def score(folder, reference, hypothesis, *flags, status=0):
    (folder / "ref").write_text(reference)
    (folder / "hyp").write_text(hypothesis)
    return asrpipe("score", folder / "ref", folder / "hyp", *flags, status=status)


def test_errors_are_pooled_not_averaged(tmp_path):
    outcome = score(tmp_path, "a x\nb " + "w " * 9, "a y\nb " + "w " * 9)
    assert outcome.out.startswith("%WER 10.00 [ 1 / 10, 0 ins, 0 del, 1 sub ]\n")


def test_empty_missing_and_extra_utterances(tmp_path):
    outcome = score(tmp_path, "empty\nsilent a\nmissing b c\nfine d", "empty x\nsilent\nfine d\nextra y", "--json")
    assert json.loads(outcome.out) == {"wer": 100, "errors": 4, "words": 4, "sub": 0, "ins": 1, "del": 3}
    assert "deletions: missing" in outcome.err and "not scored: extra" in outcome.err


def test_nothing_scored_is_never_zero_percent(tmp_path):
    assert "no words" in score(tmp_path, "a\n", "a\n", status=2).err


def test_character_errors(tmp_path):
    assert score(tmp_path, "a voilà tout", "a voila tou t", "--cer").out.startswith("%WER 11.11 [ 1 / 9,")


def test_counts_and_their_split_equal_compute_wer(kaldi, tmp_path):
    chance = random.Random(0)
    texts = [
        "".join(f"u{n:03d} {' '.join(chance.choices('abc', k=chance.randint(0, 8)))}\n" for n in range(300))
        for _ in "rh"
    ]
    assert score(tmp_path, *texts).out == kaldi(f"compute-wer --text ark:{tmp_path}/ref ark:{tmp_path}/hyp")


def test_real_systems(shared):
    scoring, other = shared / "kaldi-an4/scoring", shared / "formats/wer"
    assert asrpipe("score", scoring / "ref.txt", scoring / "hyp.txt").out == (scoring / "compute-wer.txt").read_text()
    outcome = asrpipe("score", other / "test-other.ref", other / "test-other.hyp")
    assert "[ 5029 / 52343, 563 ins, 563 del, 3903 sub ]" in outcome.out


def test_table_cells_stay_text():
    assert table(["x"], [["<b>a_b|*c*"]]).splitlines()[2] == "| &#60;b&#62;a_b&#124;&#42;c&#42; |"
