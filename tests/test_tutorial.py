"""The commands of docs/tutorial.md, on tones in place of speech."""

import json
import re
import shlex
import shutil
from pathlib import Path

from builders import asrpipe

from asrpipe.kaldi.tables import read_table

TUTORIAL = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
FOR_TONES = {
    "run": [
        "train={epochs: 16, batch_frames: 300, optimizers: {encoder: {lr: 1e-2, schedule: {warmup: 10}}}}",
        "model.encoder={type: conv, dim: 32, layers: 1, kernel: 5, channels: 4}",
        "nj=1",
    ],
    "transcribe": ["--no-vad"],  # tones are not speech
}


def test_its_commands_lead_from_a_spreadsheet_to_a_transcript(tones, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("audio").mkdir()
    for name in ("train", "test"):
        audio, text = read_table(tones / name / "wav.scp"), read_table(tones / name / "text")
        rows = [f"{key}\t{shutil.copy(audio[key], 'audio')}\t{key[:2]}\t{text[key].title()}!\n" for key in audio]
        Path(f"{name}.tsv").write_text("speechid\tspeechpath\tspeaker_id\ttranscript\n" + "".join(rows))
    shutil.copy(audio["s0-test00"], "new.opus")
    Path("books.txt").write_text("Cab, dab.\n")

    blocks = re.findall(r"```sh\n(.*?)```", TUTORIAL, re.DOTALL)
    commands = [
        shlex.split(line, comments=True)[1:] for line in "".join(blocks).splitlines() if line.startswith("asrpipe")
    ]
    printed = [asrpipe(*command, *FOR_TONES.get(command[0], [])).out for command in commands]

    assert len(commands) >= 4 and f"new {text['s0-test00']}\n" in printed
    assert text["s0-test00"] in Path("subtitles/new.srt").read_text()
    rows = json.loads(Path("exp/new_language/results.json").read_text())
    assert [row["set"] for row in rows] == ["train_dev", "train_dev", "test", "test"] and rows[2]["cer"] < 20
