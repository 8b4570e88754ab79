"""The report, as headless Chromium shows it."""

import hashlib
import os
import re
import shutil

import numpy as np
import pytest
import soundfile
from builders import Experiment, asrpipe, scored, write_unigram_lm
from reference import ctc_log_probability

from asrpipe.kaldi.ark import MatrixTable
from asrpipe.kaldi.tables import read_table, read_text, write_table
from asrpipe.pipeline.stages import fit
from asrpipe.report.gather import decode_section, sweep_points, swept_rate
from asrpipe.report.page import report_page
from asrpipe.scoring.causes import KnownWords

ATTACKS = "</script><script>document.title='hacked'</script> <img/src=x/onerror=document.title='hacked'> $(x) =1+1"
MISLABELLED, TOO_LONG = "s0-train00", "s1-train01"
LETTERS = [("M N", "N N"), ("AM NO", "AM NO"), ("M A", "N A"), ("A M", "A M"), ("N odd M", "N A M")]


def change(folder, table, **values):
    write_table(folder / table, read_table(folder / table) | values)


@pytest.fixture(scope="module")
def flawed(tones, tmp_path_factory):
    """An experiment with two wrong training transcripts, an LM of other words, and markup in its test set."""
    root = tmp_path_factory.mktemp("report")
    train, test = (shutil.copytree(tones / name, root / name) for name in ("train", "test"))
    change(train, "text", **{MISLABELLED: "dada", TOO_LONG: "abcd " * 30})
    change(train, "utt2spk", **{MISLABELLED: "<i>y"})
    for table, value in {"wav.scp": tones / "test/s0-test00.wav", "text": ATTACKS, "utt2spk": "<b>x"}.items():
        change(test, table, **{"../x": value})
    change(test, "text", **{"s0-test00": "dab"})
    lm = write_unigram_lm(root / "lm.arpa", ["ab", "cd", "bad", "ca", "dab"])
    experiment = Experiment(tones / "tiny.yaml", root / "other")
    experiment.run("train.epochs=8", f"data.train={train}", f"data.test=[{test}, {train}]", f"lang.lm={lm}")
    return experiment


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=chromium, args=quiet, chromium_sandbox=os.getuid() != 0)
        yield browser.new_context(offline=True)


def opened(browser, path):
    page = browser.new_page()
    page.complaints, page.requests_made = [], []
    page.on("pageerror", lambda error: page.complaints.append(error))
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("request", lambda request: page.requests_made.append(request.url))
    page.goto(path.as_uri())
    return page


@pytest.fixture(scope="module")
def page(browser, finished, flawed):
    """Two real experiments."""
    path = flawed.folder.with_name("both.html")
    asrpipe("report", finished.folder, flawed.folder, "--out", path)
    return opened(browser, path)


@pytest.fixture(scope="module")
def made_up(browser, tmp_path_factory):
    """Two experiments that never ran, with the errors, ids and settings that the tests need."""

    def experiment(rows, note, config, **more):
        seconds = {f"u{number}": number + 1 for number in range(len(LETTERS))}
        decodes = [decode_section(row, seconds) for row in rows]
        return {"notes": [note], "advice": [], "config": config, "curves": {}, "decodes": decodes, "audio": {}} | more

    known = KnownWords({"M", "N", "A", "AM", "NO"}, None)
    weights = {"lm_weight": 2, "word_penalty": 0}
    speakers = [hashlib.sha512(name).hexdigest() for name in (b"a", b"b")]
    graph = scored(LETTERS, known, speakers=speakers, weights=weights, sweep=[[1, 0, 40], [2, 0, 27.27], [3, 0, 50]])
    greedy = scored([(said, "A") for said, _ in LETTERS], known, decoder="greedy")
    chinese = scored([("你 好 wifi ok 世 界", "你 好 wifi ok 是 界"), ("好 你", "好 你")], known)
    details = {f"train.detail{number}": number for number in range(100)}
    curves = {"train/loss": [[1, 3], [2, 2], [3, 1]]}
    experiments = {
        "letters": experiment(
            [greedy, graph], "First.", details | {"data.train": "a"}, curves=curves, first_mmi_epoch=3
        ),
        "chinese": experiment([chinese], "Second.", {"data.train": "b", "text.split": "mixed", "lang.lm": None}),
    }
    path = tmp_path_factory.mktemp("made_up") / "report.html"
    path.write_text(report_page(experiments), "utf-8")
    return opened(browser, path)


def rows(page, where):
    cells = "rows => rows.map(row => Array.from(row.cells, cell => cell.textContent))"
    return page.locator(f"{where} tbody tr").evaluate_all(cells)


def listed(page):
    return [row[0] for row in rows(page, "#utterances")]


def choose(page, pattern):
    options = page.locator("#decode option").all_inner_texts()
    page.select_option("#decode", index=next(n for n, text in enumerate(options) if re.search(pattern, text)))


# What stage 7 finds.


def test_wrong_training_transcripts_come_first_with_their_ctc_loss(flawed):
    training = flawed.report()["training"]
    assert (training["utterances"], training["examined"], training["dropped"]) == (48, 47, 1)
    assert [row["id"] for row in training["listed"][:2]] == [TOO_LONG, MISLABELLED]
    assert "could not use 1 of its 48 utterances" in (flawed.folder / "RESULTS.md").read_text()
    [scp] = flawed.folder.glob("logits/train/*.scp")
    labels = read_text(flawed.folder / "lang/units/labels.train")
    losses = {
        key: -ctc_log_probability(matrix, list(map(int, labels[key]))) / len(labels[key])
        for key, matrix in MatrixTable(scp).items()
        if key != TOO_LONG
    }
    worst = {key: losses[key] for key in sorted(losses, key=losses.get)[-fit.LISTED_WORST :]}
    assert {row["id"]: row["loss"] for row in training["listed"][1:]} == pytest.approx(worst, abs=1e-4)


def test_words_are_classed_by_the_graph_and_the_training_text(flawed):
    decodes = {(decode["result"]["set"], decode["result"]["decoder"]): decode for decode in flawed.report()["decodes"]}
    unknown = len(ATTACKS.split())
    for decoder, expected in {"graph": [unknown, 1], "greedy": [0, unknown + 1]}.items():
        causes = decodes["test", decoder]["causes"]
        assert [causes["outside_vocabulary"]["words"], causes["unseen"]["words"]] == expected
    assert "on words outside its vocabulary" in (flawed.folder / "RESULTS.md").read_text()


def test_speaking_rates_come_from_the_true_lengths(finished, tones):
    utterances = finished.report()["decodes"][0]["utterances"]
    true_seconds = [soundfile.info(tones / f"dev/{key}.wav").duration for key, *_ in utterances]
    np.testing.assert_allclose([utterance[5] for utterance in utterances], true_seconds, atol=0.03)


def test_evaluate_hints_at_letter_case_and_the_hint_works(finished, tones, tmp_path):
    data = shutil.copytree(tones / "test", tmp_path / "upper")
    change(data, "text", **{key: words.upper() for key, words in read_table(data / "text").items()})
    command = ("evaluate", finished.folder, "--data", data, "--out", tmp_path / "out")
    outcome = asrpipe(*command)
    assert "letter case" in outcome.err and "vocabulary" not in outcome.out
    [cure] = re.findall(r"text\.case=\w+", outcome.out)
    assert not re.search("letter case|text.split", asrpipe(*command, cure, "text.split=mixed").out)
    evaluation = Experiment(None, tmp_path / "out")
    assert evaluation.results()["upper", "graph"]["wer"] == finished.results()["test", "graph"]["wer"]
    assert evaluation.report()["decodes"][0]["causes"]["unseen"]["words"] == 0


def test_a_sweep_by_cer_is_the_one_that_is_drawn(tmp_path):
    for name, rate in {"wer_1_0.0": "%WER 90.00", "cer_1_0.0": "%CER 30.00", "cer_2_-1.0": "%CER 35.00"}.items():
        (tmp_path / name).write_text(f"{rate} [ ... ]")
    assert (swept_rate(tmp_path), sweep_points(tmp_path)) == ("cer", [[1, 0, 30], [2, -1, 35]])


def test_a_folder_without_results_is_named(tmp_path):
    assert "no finished results" in asrpipe("report", tmp_path, status=2).err


# The page of real experiments.


def test_results_settings_and_charts(page, finished):
    shown = {(row[0], row[2]): row for row in rows(page, "#results") if row[1].endswith("exp")}
    for key, result in finished.results().items():
        assert shown[key][4:6] == [f"{result['wer']:.2f}", f"{result['ci_low']:.2f} to {result['ci_high']:.2f}"]
        assert shown[key][7] == f"{result['cer']:.2f}"
    assert [row[0] for row in rows(page, "#differences")] == ["data.train", "data.test", "lang.lm"]
    assert page.locator("#curves figure").count() == 5 and "NaN" not in page.inner_html("#curves")
    assert "outside its vocabulary" in page.inner_text("#advice")
    assert (finished.folder / "report.html").is_file()


def test_users_text_stays_text(page):
    choose(page, "other: graph on test")
    assert page.locator("#utterances tr", has_text="../x").locator("del").all_inner_texts() == ATTACKS.split()
    assert "<b>x" in page.inner_text("#breakdown") and "<i>y" in page.inner_text("#training")
    page.click("#breakdown >> text=<b>x")
    assert "<b>x" in page.inner_text("#filter") and listed(page) == ["../x"]
    assert page.title().endswith("other \N{EN DASH} asrpipe report")
    assert page.complaints == [] and all(url.startswith(("file:", "data:")) for url in page.requests_made)


def test_the_worst_can_be_heard_one_at_a_time(page):
    choose(page, "other: graph on test")
    for place, key in {"#utterances": "../x", "#training": TOO_LONG}.items():
        audio = page.locator(f"{place} tr", has_text=key).last.locator("audio")
        assert audio.evaluate("a => { a.loop = true; return a.play().then(() => a.duration) }") > 0.2
    assert page.locator("audio").evaluate_all("all => all.filter(a => !a.paused).length") == 1
    assert audio.evaluate("a => { const playing = !a.paused; a.pause(); return playing }")


# The page of made-up experiments.


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("Commonest confusions|MN2", {"u0", "u2"}),
        ("By speaker|40.0", {"u1", "u3"}),
        ("By length|3\N{EN DASH}4", {"u4"}),
        ("By speaking rate|120", {"u0"}),
        ("By cause|outside", {"u4"}),
    ],
)
def test_a_click_on_a_row_shows_exactly_its_utterances(made_up, row, expected):
    choose(made_up, "letters: graph")
    caption, text = row.split("|")
    made_up.locator("figure", has_text=caption).locator("tbody tr", has_text=text).last.click()
    assert set(listed(made_up)) == expected


def test_each_speaker_has_a_wer_and_a_cer(made_up):
    choose(made_up, "letters: graph")
    assert [row[1:] for row in rows(made_up, "#breakdown figure:first-child")] == [
        ["7", f"{300 / 7:.1f}", "", f"{500 / 9:.1f}"],
        ["4", "0.0", "", "0.0"],
    ]


def test_the_search_takes_whole_words(made_up):
    choose(made_up, "letters: graph")
    for query, expected in {
        "m n": "024",
        '"M N"': "0",
        "no": "1",
        "n*": "0124",
        "U3": "3",
        "x": "",
        "": "01234",
    }.items():
        made_up.fill("#search", query)
        assert sorted(listed(made_up)) == [f"u{number}" for number in expected]


def test_unspaced_text_is_shown_and_found_as_it_is_written(made_up):
    choose(made_up, "chinese")
    made_up.fill("#search", "你好")
    assert [row[6].split() for row in rows(made_up, "#utterances")] == [["你好wifi", "ok", "世是", "界"]]
    made_up.fill("#search", "")


def test_sorting_by_keyboard_keeps_the_focus(made_up):
    choose(made_up, "letters: graph")
    made_up.focus("#utterances th >> text=utterance")
    for expected in ("01234", "43210"):
        made_up.keyboard.press("Enter")
        assert listed(made_up) == [f"u{number}" for number in expected]


def test_after_back_the_menu_and_the_tables_agree(made_up):
    choose(made_up, "chinese")
    made_up.goto("about:blank")
    made_up.go_back()
    assert made_up.inner_text("#decode :checked").startswith("chinese") and "wifi" in made_up.inner_text("#utterances")


@pytest.mark.parametrize("width", [400, 1101])
def test_long_ids_are_shortened_and_nothing_is_out_of_view(made_up, width):
    choose(made_up, "letters: graph")
    made_up.set_viewport_size({"width": width, "height": 800})
    rightmost = "all => Math.max(...all.map(element => element.getBoundingClientRect().right))"
    speaker = made_up.locator("#utterances [data-title=speaker] button").first
    assert len(speaker.inner_text()) < 25
    speaker.click()
    assert len(speaker.inner_text()) == 128
    assert made_up.locator("td, svg, select, input").evaluate_all(rightmost) <= width


def test_two_experiments_keep_their_notes_and_sets_apart(made_up):
    assert made_up.locator("#notes p").all_inner_texts() == ["letters: First.", "chinese: Second."]
    assert "cannot be compared" in made_up.inner_text("#warnings")
    assert [row[0] for row in rows(made_up, "#results")] == ["test", "test", "test (2)"]
    keys = [row[0] for row in rows(made_up, "#differences")]
    assert keys[:2] == ["data.train", "text.split"] and len(keys) == 102


def test_the_best_decoder_the_chosen_weights_and_mmi_are_marked(made_up):
    assert [row[1:3] for row in rows(made_up, "#results") if "best" in row] == [["letters", "graph"]]
    marks = made_up.locator("#curves .mark").all_text_contents()
    assert marks == ["letters: MMI from epoch 3", "chosen: LM weight 2, penalty 0"]


@pytest.mark.parametrize("scheme", ["dark", "light"])
def test_struck_out_words_have_the_contrast_that_wcag_asks_for(made_up, scheme):
    def luminance(colour):
        channels = np.array(re.findall(r"\d+", colour), float) / 255
        linear = np.where(channels <= 0.04045, channels / 12.92, ((channels + 0.055) / 1.055) ** 2.4)
        return linear @ [0.2126, 0.7152, 0.0722]

    made_up.emulate_media(color_scheme=scheme)
    colours = "all => all.map(del => [getComputedStyle(del).color, getComputedStyle(del.parentNode).backgroundColor])"
    pairs = np.sort([list(map(luminance, pair)) for pair in made_up.locator("del").evaluate_all(colours)])
    assert min((pairs[:, 1] + 0.05) / (pairs[:, 0] + 0.05)) > 4.5
