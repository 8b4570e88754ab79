"""The report, as headless Chromium shows it."""

import os
import re
import shutil

import pytest
from builders import asrpipe

ATTACKS = "</script><script>document.title='hacked'</script> <img/src=x/onerror=document.title='hacked'> $(x) =1+1"


@pytest.fixture(scope="module")
def page(finished, tones, tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    root = tmp_path_factory.mktemp("report")
    data = shutil.copytree(tones / "test", root / "test")
    for name, value in {"wav.scp": tones / "test/s0-test00.wav", "text": ATTACKS, "utt2spk": "<b>x"}.items():
        (data / name).write_text((data / name).read_text() + f"../x {value}\n")
    finished.copy_to(root / "other").run("train.epochs=8", f"data.test=[{data}]", "decoders.graph.beam=9")
    asrpipe("report", finished.folder, root / "other", "--out", root / "both.html")
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        browser = driver.chromium.launch(executable_path=chromium, args=quiet, chromium_sandbox=os.getuid() != 0)
        page = browser.new_context(offline=True).new_page()
        page.complaints, page.requests_made = [], []
        page.on("pageerror", lambda error: page.complaints.append(error))
        page.on("console", lambda message: page.complaints.append(message.text))
        page.on("request", lambda request: page.requests_made.append(request.url))
        page.goto((root / "both.html").as_uri())
        yield page


def rows(page, where):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"{where} tbody tr").all()]


def choose(page, pattern):
    options = page.locator("#decode option").all_inner_texts()
    page.select_option("#decode", index=next(n for n, text in enumerate(options) if re.search(pattern, text)))


def test_results_settings_and_charts(page, finished):
    shown = {(row[0], row[2]): row for row in rows(page, "#results") if row[1].endswith("exp")}
    for key, result in finished.results().items():
        assert shown[key][4:6] == [f"{result['wer']:.2f}", f"{result['ci_low']:.2f} to {result['ci_high']:.2f}"]
    assert {row[0] for row in rows(page, "#differences")} == {"data.test", "decoders.graph.beam"}
    assert page.locator("#curves figure").count() == 5 and "NaN" not in page.inner_html("#curves")
    assert (finished.folder / "report.html").is_file() and "95% interval" in (
        finished.folder / "RESULTS.md"
    ).read_text()


def test_searching_and_sorting(page):
    choose(page, "other: graph on test")
    assert rows(page, "#utterances")[0][0] == "../x"
    page.click("#utterances th >> text=utterance")
    page.click("#utterances th >> text=utterance")
    assert rows(page, "#utterances")[0][0] == "s1-test05"
    page.fill("#search", "S0-TEST")
    assert [row[0] for row in rows(page, "#utterances")] == ["s0-test04", "s0-test02", "s0-test00"]
    page.fill("#search", "")


def test_users_text_stays_text_and_the_worst_can_be_heard(page):
    choose(page, "other: graph on test")
    assert page.locator("#utterances tr", has_text="../x").locator("del").all_inner_texts() == ATTACKS.split()
    assert "<b>x" in page.inner_text("#breakdown") and page.title().endswith("asrpipe report")
    audio = page.locator("#utterances tr", has_text="../x").locator("audio")
    assert audio.evaluate("a => a.duration || new Promise(done => a.onloadedmetadata = () => done(a.duration))") > 0.2
    assert page.complaints == [] and all(url.startswith(("file:", "data:")) for url in page.requests_made)


def test_a_folder_without_results_is_named(tmp_path):
    assert "no finished results" in asrpipe("report", tmp_path, status=2).err
