import itertools
import shutil

import pytest
from builders import tasks_run

from asrpipe.config.text import TextConfig
from asrpipe.errors import InputError
from asrpipe.kaldi.tables import read_text
from asrpipe.lang.normalise import Normaliser

SENTENCE = "“Don\u2019t,” said Zoe\u0308 [Noise], ++UM++ well-known 'ﬁsh' <unk> — ¿sí?"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, SENTENCE),
        ({"punctuation": "remove", "case": "upper"}, "DON'T SAID ZOE\u0308 [Noise] ++UM++ WELL KNOWN FISH <unk> SÍ"),
        ({"unicode": "NFKC", "noise_tags": "remove"}, "“Don\u2019t,” said Zoë well-known 'fish' — ¿sí?"),
    ],
)
def test_each_step(settings, expected):
    assert " ".join(Normaliser(TextConfig(**settings))(SENTENCE.split())) == expected


def test_twice_is_once():
    for values in itertools.product(
        ["keep", "NFC", "NFKD"], ["keep", "remove"], ["lower", "upper"], ["keep", "remove"]
    ):
        normalise = Normaliser(TextConfig(**dict(zip(TextConfig.model_fields, values, strict=False))))
        assert normalise(once := normalise(SENTENCE.split())) == once


def test_maps(tmp_path):
    (path := tmp_path / "map").write_text("ao ao aa\nax ax ah\nax-h ax ah\nq\n")
    assert Normaliser(TextConfig(map=path, map_columns=(2, 3)))(["ax", "ao", "b"]) == ["ah", "aa", "b"]
    assert Normaliser(TextConfig(map=path, map_columns=(1, 3)))(["ax-h", "q"]) == ["ah"]
    with pytest.raises(InputError, match=r"map:1: .*text\.map_columns"):
        Normaliser(TextConfig(map=path))
    path.write_text("gonna GOING TO\n")
    with pytest.raises(InputError, match="would change 'GOING'"):
        Normaliser(TextConfig(map=path, case="lower"))
    path.write_text("gonna going to\nuh\n")
    assert Normaliser(TextConfig(map=path, case="lower"))(["Uh", "Gonna", "go"]) == ["going", "to", "go"]


def test_training_and_scoring_see_the_same_text(finished, tones, tmp_path):
    copy, settings = finished.copy_to(tmp_path / "exp"), []
    for name in ("train", "dev"):
        folder = shutil.copytree(tones / name, tmp_path / name, ignore=shutil.ignore_patterns("*.wav"))
        lines = (f"{key} [noise] {', '.join(words).title()}!\n" for key, words in read_text(folder / "text").items())
        (folder / "text").write_text("".join(lines))
        settings.append(f"data.{name}={folder}")
    outcome = copy.run("train.epochs=8", *settings, "text={case: lower, punctuation: remove, noise_tags: remove}")
    assert "checkpoints" not in tasks_run(outcome) and copy.results() == finished.results()
