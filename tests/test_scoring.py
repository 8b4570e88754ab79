import json
import random

import numpy as np
import pytest
from builders import asrpipe

from asrpipe.markdown import table
from asrpipe.scoring import bootstrap, edits, wer
from asrpipe.scoring.cer import character_errors
from asrpipe.scoring.wer import ErrorCounts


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
    outcome = score(tmp_path, "a voilà tout", "a voila tou t", "--cer", "--interval", "--details", tmp_path)
    assert outcome.out.startswith("%CER 11.11 [ 1 / 9,") and "WER" not in outcome.out
    assert "#CHAR" in (tmp_path / "per_spk").read_text()
    compared = asrpipe("compare", tmp_path / "ref", tmp_path / "hyp", tmp_path / "ref", "--cer").out
    assert compared.startswith("A: %CER 11.11") and "B: %CER 0.00" in compared


def test_no_kind_of_space_is_a_character(tmp_path):
    assert "[ 0 / 4," in score(tmp_path, "a 你好\u3000世\u00a0界", "a 你 好世界", "--cer").out


@pytest.mark.parametrize(("split", "counts"), [("words", "2 / 2"), ("mixed", "2 / 8"), ("characters", "2 / 11")])
def test_split_says_what_is_counted(tmp_path, split, counts):
    outcome = score(tmp_path, "a 我今天没有使用 wifi", "a 我明天没有使用 wife", f"split={split}")
    assert f"[ {counts}," in outcome.out
    assert ("Add --cer, or split=mixed" in outcome.err) == (split == "words")


def test_the_results_have_the_cer_that_the_command_gives(finished):
    for (name, decoder), row in finished.results().items():
        files = finished.folder / f"data/{name}/text", finished.folder / f"decode_{decoder}_{name}/hyp.txt"
        assert row["cer"] == json.loads(asrpipe("score", *files, "--cer", "--json").out)["wer"]
    assert character_errors({"a": ["ab", "c"], "b": ["de"]}, {"a": ["a", "bx"]}) == {"a": (1, 3), "b": (2, 2)}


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


@pytest.mark.parametrize("suffix", ["txt", "trn"])
def test_details_equal_kaldis(shared, tmp_path, suffix):
    scoring = shared / "kaldi-an4/scoring"
    outcome = asrpipe(
        "score", scoring / f"ref.{suffix}", scoring / "hyp.trn", "--details", tmp_path, "--interval", "--json"
    )
    for name in ("per_utt", "per_spk", "ops"):
        assert (tmp_path / name).read_text() == (scoring / "wer_details" / name).read_text()
    figures = json.loads(outcome.out)  # compute-wer-bootci gives 8.19 and 13.30
    assert (figures["errors"], figures["ci_low"], figures["ci_high"]) == pytest.approx((83, 8.19, 13.3), abs=0.25)


@pytest.mark.parametrize("cells", [1 << 24, 1])
def test_alignments_equal_align_text(kaldi, tmp_path, monkeypatch, cells):
    monkeypatch.setattr(edits, "MAX_BLOCK_CELLS", cells)
    chance = random.Random(0)
    pairs = [[chance.choices("abc", k=chance.randint(0, 14)) for _ in "rh"] for _ in range(300)]
    for side, name in enumerate(("ref", "hyp")):
        (tmp_path / name).write_text("".join(f"u{n:03d} {' '.join(pair[side])}\n" for n, pair in enumerate(pairs)))
    theirs = kaldi(f"align-text --special-symbol=_ ark:{tmp_path}/ref ark:{tmp_path}/hyp ark,t:-").splitlines()
    for pair, line in zip(pairs, theirs, strict=True):
        assert [word or "_" for edit in edits.align_words(*pair) for word in edit] == line.replace(";", "").split()[1:]


def test_very_long_utterances_get_the_fewest_errors_too(monkeypatch):
    chance = random.Random(0)
    pairs = [[chance.choices(["a", "b", "ab"], k=chance.randint(1, 90)) for _ in "rh"] for _ in range(200)]
    expected = [wer.count_errors(*pair).errors for pair in pairs]
    monkeypatch.setattr(wer, "MAX_KALDI_CELLS", 0)
    assert [wer.count_errors(*pair).errors for pair in pairs] == expected
    for pair in pairs:
        assert [list(filter(None, side)) for side in zip(*edits.align_words(*pair), strict=True)] == pair


def test_details_of_100_000_words_and_the_limit_beyond(tmp_path):
    said = [f"w{number}" for number in range(100_000)]
    heard = ["x" if number % 100 == 50 else word for number, word in enumerate(said) if number % 1000]
    outcome = score(tmp_path, f"a {' '.join(said)}", f"a {' '.join(heard)}", "--details", tmp_path)
    assert "[ 1100 / 100000, 0 ins, 100 del, 1000 sub ]" in outcome.out
    assert (tmp_path / "per_utt").read_text().endswith("a #csid 98900 1000 0 100\n")
    assert "the limit is 1,000,000" in score(tmp_path, "a " + "x" * 1_000_001, "a x", "--cer", status=2).err


@pytest.mark.parametrize("mode", ["all", "present"])
def test_modes_equal_compute_wers(kaldi, tmp_path, mode):
    ours = score(tmp_path, "a x y\nb z\nc w\n", "a x\nc w w\n", f"--mode={mode}").out
    assert ours == kaldi(f"compute-wer --text --mode={mode} ark:{tmp_path}/ref ark:{tmp_path}/hyp")
    assert "no hypothesis: b" in score(tmp_path, "a x\nb z\n", "a x\n", "--mode=strict", status=2).err


def test_trn_is_known_by_its_form_but_text_with_brackets_is_not_taken_for_it(tmp_path):
    assert "[ 1 / 3," in score(tmp_path, "x y (a)\n(b)\nz (c)\n", "a x y\nb\nc (laugh)\n").out
    assert "[ 0 / 4," in score(tmp_path, *["a x (laugh)\nb y (laugh)\n"] * 2).out


def test_phone_errors_and_normalisation(tmp_path):
    (tmp_path / "lexicon").write_text("go G OW\nno N OW\n")
    (tmp_path / "map").write_text("N G\n")
    for hypothesis in ("a no go", "a N OW G OW"):
        assert (
            "[ 1 / 4,"
            in score(
                tmp_path, "a Go go!", hypothesis, "--per", tmp_path / "lexicon", "case=lower", "punctuation=remove"
            ).out
        )
    assert "[ 0 / 2," in score(tmp_path, "a go", "a no", "--per", tmp_path / "lexicon", f"map={tmp_path}/map").out


def test_files_that_are_wrong_only_in_form_are_named(tmp_path):
    assert "separated by spaces or tabs" in score(tmp_path, "a x y\nb z", "a,x y\nb,z", status=2).err
    assert "in quotes" in score(tmp_path, "a x y", 'a\t"x y"', status=2).err
    assert "separated by spaces or tabs" in score(tmp_path, "a x\nb z", "a\u00a0x\nb z", status=2).err
    assert "unicode=NFC" in score(tmp_path, "a voilà", "a voila\u0300").err
    assert "case=lower" in score(tmp_path, "a X Y", "a x y").err
    assert "case=lower" in score(tmp_path, "a Only the first word", "a only the first word").err
    assert "punctuation=remove" in score(tmp_path, "a «oui», non।", "a oui non").err
    assert score(tmp_path, "a dogs' it's കാ b", "a dogs its ക c").err == ""


@pytest.mark.parametrize(
    ("better", "worse", "verdict"), [(14, 2, "B is better"), (2, 14, "A is better"), (9, 7, "not sig")]
)
def test_compare_pairs_the_utterances(tmp_path, better, worse, verdict):
    for name, wrong in {"ref": (), "a": range(better), "b": range(50, 50 + worse)}.items():
        hard = "q " * 20 if name != "ref" else "w " * 20  # errors that both make widen each interval, but not the gap's
        (tmp_path / name).write_text(
            "".join(f"u{n} {'y' if n in wrong else 'x'} {hard * (n % 2)}\n" for n in range(100))
        )
    assert verdict in asrpipe("compare", *(tmp_path / name for name in ("ref", "a", "b"))).out


def test_the_interval_holds_the_true_rate_95_times_in_100(monkeypatch):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 400)
    draws = np.random.default_rng(0).binomial(10, 0.2, (300, 100)).tolist()
    intervals = [bootstrap.interval([ErrorCounts(10, errors) for errors in sample]) for sample in draws]
    assert 0.91 < np.mean([low <= 20 <= high for low, high in intervals]) < 0.98
