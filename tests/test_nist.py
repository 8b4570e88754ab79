import json
import random
import re

import pytest
from builders import asrpipe

WORDS = ["a", "b", "c", "D", "it's", "uh"]
GLM = """;; rules
* name "test"
* format = 'NIST1'
* max_nrules = '20'
* copy_no_hit = 'T'
* case_sensitive = 'F'
UH => (%HESITATION) / [ ] __ [ ]  ;; a filler
[D] => [B C] / [ ] __ [ ]
;; INPUT_DEPENDENT_APPLICATION = "stm"
[A A] => [A] / [ ] __ [ ]
[IT'S] => [A B] / [ ] __ [ ]
;; INPUT_DEPENDENT_APPLICATION = "ctm"
[IT'S] => [{IT'S / A B / A C}] / [ ] __ [ ]
"""


def random_reference(chance, words, depth=0):
    parts = []
    for _ in range(chance.randint(depth, 2 if depth else 7)):
        kind = chance.random()
        if kind < 0.15 and depth < 2:
            choices = [random_reference(chance, words, depth + 1) for _ in range(chance.randint(1, 2))]
            parts.append("{ " + " / ".join([*choices, chance.choice(["@", "a"])]) + " }")
        else:
            parts.append(f"({chance.choice(words[:4])})" if kind < 0.3 else chance.choice(words))
    return " ".join(parts)


def write_random_files(folder, seed, recordings=40, alternatives=True):
    chance, stm, ctm = random.Random(seed), [], []
    for side in [f"r{number:03d} {channel}" for number in range(recordings) for channel in "AB"]:
        start = 0
        for _ in range(chance.randint(1, 4)):
            start += chance.choice([0, 0, 0.7])
            text = "IGNORE_TIME_SEGMENT_IN_SCORING" if chance.random() < 0.1 else random_reference(chance, WORDS)
            stm.append(f"{side} {side[-1]}{side[:4]} {start:.2f} {start + 2.1:.2f} <o,f0,male> {text}")
            start += 2.1
        time = 0
        while time < start + 0.5:
            duration = chance.randint(1, 6) / 10

            def word(side=side, time=time, duration=duration):
                text = "(b)" if chance.random() < 0.05 else chance.choice(WORDS).swapcase()
                return f"{side} {time:.2f} {duration:.2f} {text} {chance.uniform(0.05, 0.95):.2f}"

            ctm.append(word())
            if alternatives and time and chance.random() < 0.1:
                ctm[-1:] = [f"{side} * * <ALT_BEGIN>", word(), f"{side} * * <ALT>", word(), f"{side} * * <ALT_END>"]
            time += duration + chance.choice([0, 0.1, 0.5])
    (folder / "ref.stm").write_text("\n".join(stm) + "\n")
    (folder / "hyp.ctm").write_text("\n".join(ctm) + "\n")
    return folder / "ref.stm", folder / "hyp.ctm"


def sclite(sctk, stm, ctm):
    table = sctk(f"sclite -r {stm} stm -h {ctm} ctm -D -f 0 -o rsum stdout")
    _, words, _, *errors, _, _, nce = re.findall(r"-?[\d.]+", re.search(r"\| Sum .*", table)[0])
    return dict(zip(["words", "sub", "del", "ins"], map(int, [words, *errors]), strict=True)), float(nce)


def score(*arguments):
    figures = json.loads(asrpipe("score", *arguments, "--json").out)
    return {key: figures[key] for key in ("words", "sub", "del", "ins")}, figures.get("nce")


@pytest.mark.parametrize("seed", range(8))
def test_the_counts_equal_sclites(sctk, tmp_path, seed):
    files = write_random_files(tmp_path, seed)
    assert score(*files)[0] == sclite(sctk, *files)[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_glm_rewrites_as_csrfilt_does(sctk, tmp_path, seed):
    stm, ctm = write_random_files(tmp_path, seed, alternatives=False)
    (glm := tmp_path / "rules.glm").write_text(GLM)
    sctk(f"csrfilt.sh -i stm -t ref {glm} < {stm} > {stm}.new; csrfilt.sh -i ctm -t hyp {glm} < {ctm} > {ctm}.new")
    assert score(stm, ctm, "--glm", glm)[0] == sclite(sctk, f"{stm}.new", f"{ctm}.new")[0] != score(stm, ctm)[0]


@pytest.fixture
def files(tmp_path):
    (tmp_path / "stm").write_text("talk A ada 0 2 Hello (uh) { big / @ } world\ntalk A bo 2 4 good bye\n")
    words = [("hello", 0.1, 0.9), ("word", 1, 0.4), ("good", 2.5, 0.8), ("bye", 3, 0.6)]
    (tmp_path / "hyp.ctm").write_text("".join(f"talk A {start} 0.3 {word} {sure}\n" for word, start, sure in words))
    return tmp_path / "stm", tmp_path / "hyp.ctm"


def test_the_cross_entropy_equals_sclites(sctk, files):
    files[0].write_text(files[0].read_text().replace("(uh) ", ""))
    assert score(*files)[1] == pytest.approx(sclite(sctk, *files)[1], abs=1e-3)


def test_the_order_of_lines_and_the_name_of_a_channel_do_not_count(files):
    for path in files:
        path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    files[1].write_text(files[1].read_text().replace("talk A", "TALK 1"))
    assert score(*files)[0] == {"words": 5, "sub": 1, "del": 0, "ins": 0}


def test_the_other_options_hold_too(files, tmp_path):
    assert score(*files, "case=keep")[0]["sub"] == 2
    assert score(*files, "--cer")[0] == {"words": 19, "sub": 0, "del": 1, "ins": 0}
    asrpipe("score", *files, "--details", tmp_path / "details", "--interval")
    assert re.search(r"^ada +raw +1 +3 +2 +1 ", (tmp_path / "details/per_spk").read_text(), re.M)


def test_a_recording_without_words_counts_as_deletions(files):
    files[0].write_text(files[0].read_text() + "other A cy 0 1 one two\n")
    assert score(*files)[0]["del"] == 2 and score(*files, "--mode", "present")[0]["del"] == 0
    assert "other (channel 1)" in asrpipe("score", *files, "--mode", "strict", status=2).err


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("stm", "talk A ada 5 6 { a / b", "stm:3: its braces"),
        ("stm", "talk A ada 6 5 a", "stm:3: this segment ends before"),
        ("hyp.ctm", "talk A 5 long word", "hyp.ctm:5: expected"),
        ("hyp.ctm", "talk A nan 1 word", "hyp.ctm:5: expected"),
        ("hyp.ctm", "talk A * * <ALT_BEGIN>", "hyp.ctm:5: alternatives"),
        ("hyp.ctm", "talk A * * <ALT_END>", "hyp.ctm:5: alternatives"),
        ("glm", "A -> B", "glm:2: this is no rule"),
        ("glm", "[A => B", "glm:2: this is no rule"),
        ("glm", " => B", "glm:2: this is no rule"),
        ("glm", "A => {B / C", "glm:2: its braces"),
        ("glm", ';; INPUT_DEPENDENT_APPLICATION = "("', "glm:2: "),
    ],
)
def test_a_faulty_line_is_named(files, tmp_path, name, line, message):
    (tmp_path / "glm").write_text(";; rules\n")
    with open(tmp_path / name, "a") as file:
        print(line, file=file)
    assert message in asrpipe("score", *files, "--glm", tmp_path / "glm", status=2).err


def test_a_ctm_by_utterance_is_refused(files):
    files[1].write_text("talk-0001 1 0 1 hello\n")
    assert "recordings.ctm" in asrpipe("score", *files, status=2).err
