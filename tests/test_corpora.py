import gzip
import hashlib
import io
import os
import ssl
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from builders import asrpipe

from asrpipe.config.data import CorpusConfig
from asrpipe.corpora import an4, librispeech, open_corpus
from asrpipe.corpora.download import download, fetch_archive
from asrpipe.errors import InputError, RunError
from asrpipe.kaldi.tables import read_table

PAYLOAD = np.random.default_rng(0).bytes(300_000)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        if self.path not in server.files:
            self.send_error(404)
            return
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.honours_ranges else 0
        server.starts.append(start)
        if not (body := server.files[self.path][start:]):
            self.send_error(416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.cut_after])

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("asrpipe.corpora.download.FIRST_PAUSE_SECONDS", 0)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.cut_after, server.honours_ranges = {"/x": PAYLOAD}, [], None, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def tar_of(files, **attributes):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            for attribute, value in attributes.items():
                setattr(member, attribute, value)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def sound(form):
    packed = io.BytesIO()
    soundfile.write(packed, np.zeros(1600), 16000, format=form)
    return packed.getvalue()


def test_a_download_resumes_where_each_connection_broke(server, tmp_path):
    server.cut_after = 70_000
    download(f"{server.url}/x", tmp_path / "x", hashlib.md5(PAYLOAD).hexdigest())
    assert (tmp_path / "x").read_bytes() == PAYLOAD
    assert server.starts == [0, 70_000, 140_000, 210_000, 280_000]


@pytest.mark.parametrize(("have", "honours_ranges"), [(1000, True), (1000, False), (len(PAYLOAD), True)])
def test_a_download_left_by_an_earlier_run(server, tmp_path, have, honours_ranges):
    server.honours_ranges = honours_ranges
    (tmp_path / "x.part").write_bytes(PAYLOAD[:have])
    download(f"{server.url}/x", tmp_path / "x")
    assert (tmp_path / "x").read_bytes() == PAYLOAD
    assert server.starts == [have * honours_ranges]


@pytest.mark.parametrize(("path", "md5", "message"), [("/x", "0" * 32, "MD5"), ("/y", None, "404.*--corpus DIR")])
def test_a_failed_download_is_never_taken_for_finished(server, tmp_path, path, md5, message):
    with pytest.raises(RunError, match=message):
        download(server.url + path, tmp_path / "x", md5)
    assert not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    "archive",
    [
        tar_of({"c/../../escaped": b"x"}),
        tar_of({"/c/escaped": b"x"}),
        tar_of({"c/link": b""}, type=tarfile.SYMTYPE, linkname="../.."),
        tar_of({"c/link": b""}, type=tarfile.LNKTYPE, linkname="../../x"),
        tar_of({"c/cut": PAYLOAD})[:-5000],
        tar_of({"other/file": b"x"}),
    ],
    ids=["climbs", "absolute", "symlink", "hard link", "truncated", "other folder"],
)
def test_bad_archives_leave_nothing(server, tmp_path, archive):
    server.files["/c.tar.gz"] = archive
    with pytest.raises(InputError, match=r"c\.tar\.gz"):
        fetch_archive(f"{server.url}/c.tar.gz", "c", tmp_path / "deep/c")
    assert list(tmp_path.rglob("*")) == [tmp_path / "deep"]


def test_an_ssl_error_is_tried_again_after_growing_pauses(tmp_path, monkeypatch):
    def fail(url, partial):
        raise ssl.SSLError("bad record mac")

    pauses = []
    monkeypatch.setattr("asrpipe.corpora.download._download_remainder", fail)
    monkeypatch.setattr("asrpipe.corpora.download.time", SimpleNamespace(sleep=pauses.append))
    with pytest.raises(RunError, match="bad record mac"):
        download("https://127.0.0.1/x", tmp_path / "x")
    assert pauses == [3, 9, 27]


def test_an_lm_that_is_cut_short_is_refused(server, tmp_path):
    server.files["/lm.gz"] = gzip.compress(PAYLOAD)[:-100]
    with pytest.raises(RunError, match="cut short"):
        download(f"{server.url}/lm.gz", tmp_path / "lm.gz")
    assert not os.listdir(tmp_path)


def test_librispeech_from_a_mirror(server, tmp_path, monkeypatch):
    for subset, resource in {"train-clean-5": 31, "dev-clean-2": 31, "test-clean": 12}.items():
        stem = f"LibriSpeech/{subset}/19/198/19-198"
        archive = tar_of({f"{stem}.trans.txt": b"19-198-0001 HELLO THERE\n", f"{stem}-0001.flac": sound("FLAC")})
        server.files[f"/{resource}/{subset}.tar.gz"] = archive
        monkeypatch.setitem(librispeech.ARCHIVES, subset, (resource, hashlib.md5(archive).hexdigest()))
    monkeypatch.chdir(tmp_path)
    command = ["run", "librispeech/ctc", f"corpus.url={server.url}", "--stop-stage=0"]
    assert "after fetching the corpus" in asrpipe(*command, "--dry-run").out
    assert not os.listdir(tmp_path)
    asrpipe(*command)
    asrpipe(*command)
    assert len(server.starts) == 3
    assert (tmp_path / "exp/librispeech/ctc/data/test-clean/utt2spk").read_text() == "19-198-0001 19\n"


def test_an4_from_a_mirror(server, tmp_path):
    files = {
        "etc/an4_test.fileids": b"an4test_clstk/fcaw/an406-fcaw-b\n",
        "etc/an4_test.transcription": b"RUBOUT G (an406-fcaw-b)\n",
        "wav/an4test_clstk/fcaw/an406-fcaw-b.wav": sound("WAV"),
    }
    server.files[f"/{an4.COMMIT}.tar.gz"] = tar_of({f"an4-{an4.COMMIT}/{name}": files[name] for name in files})
    corpus = open_corpus(CorpusConfig(name="an4", url=server.url), tmp_path)
    corpus.fetch("test")
    assert corpus.read("test").text == {"fcaw-an406-b": "RUBOUT G"}


def test_an4_is_what_kaldis_recipe_makes_of_it(shared, tmp_path):
    corpus = open_corpus(CorpusConfig(name="an4", root=shared / "an4"), tmp_path)
    train, dev, test = map(corpus.read, ["train", "dev", "test"])
    assert test.text == read_table(shared / "kaldi-an4/hybrid/data/test/text")
    assert train.text | dev.text == read_table(shared / "kaldi-an4/hybrid/data/train/text")
    assert set(dev.speakers.values()) == an4.DEV_SPEAKERS
    assert not an4.DEV_SPEAKERS & set(train.speakers.values())


def test_librispeech_on_disk(shared, tmp_path):
    corpus = open_corpus(CorpusConfig(name="librispeech", root=shared / "LibriSpeech"), tmp_path)
    dev = corpus.read("dev-mini")
    assert (len(dev.text), len(set(dev.speakers.values()))) == (198, 20)
    with pytest.raises(InputError, match="It has dev-mini, test-mini, train-clean-5"):
        corpus.check_subset("dev-clean-2", "data.dev")


def test_the_demo_is_repeatable_and_its_test_voices_are_its_own(tmp_path):
    corpora = [open_corpus(CorpusConfig(name="demo"), tmp_path / name) for name in "ab"]
    for corpus in corpora:
        corpus.fetch("dev")
    first, second = ([Path(u.audio).read_bytes() for u in corpus.utterances("dev")] for corpus in corpora)
    assert first == second and len(set(first)) == len(first) == 80
    from asrpipe.corpora.demo import VOICES

    voices = " ".join(VOICES.values()).split()
    assert len(voices) == len(set(voices))
