"""Fetching a corpus: downloads that resume, and unpacking that cannot write outside its folder."""

import gzip
import hashlib
import http.client
import shutil
import ssl
import tarfile
import time
import urllib.error
import urllib.request
import zlib
from http import HTTPStatus
from pathlib import Path, PurePath

from asrpipe.errors import InputError, RunError
from asrpipe.files import atomic_folder
from asrpipe.files.compression import open_decompressed, read_to_end
from asrpipe.progress import Progress, log

MAX_ATTEMPTS_WITHOUT_PROGRESS = 4
FIRST_PAUSE_SECONDS = 1.0  # it is three times as long after each attempt without progress
TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 1 << 16
_NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError, ssl.SSLError)


def fetch_archive(url: str, inner_folder: str, target: Path, md5: str | None = None) -> None:
    """Download a tar archive, unpack its `inner_folder` as `target`, and delete the archive."""
    file_name = url.rpartition("/")[2]
    archive = target.with_name(file_name)
    if not archive.exists():
        download(url, archive, md5)
    try:
        unpack(archive, inner_folder, target)
    except InputError:
        archive.unlink()  # so that the next run downloads it afresh
        raise
    archive.unlink()


def download(url: str, path: Path, md5: str | None = None) -> None:
    """Download to `path`, which appears only when it is complete. Until then, PATH.part lets a later run resume."""
    partial = path.with_name(path.name + ".part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    log.info("  downloading %s", url)
    _download_with_retries(url, partial)
    if md5 is not None and _md5_of(partial) != md5:
        partial.unlink()
        raise RunError(f"{url}: the download does not have the published MD5 sum, and was deleted. Run again.")
    if ".tar" not in path.suffixes and not _unpacks_whole(partial):  # an archive is checked as it is unpacked
        partial.unlink()
        raise RunError(f"{url}: the download is cut short or damaged, and was deleted. Run again.")
    partial.replace(path)


def _unpacks_whole(path: Path) -> bool:
    """A server need not say how long a file is, but a compressed one tells by itself where it ends."""
    try:
        with open_decompressed(path) as file:
            read_to_end(file)
    except InputError:
        return False
    return True


def _md5_of(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _download_with_retries(url: str, partial: Path) -> None:
    """Resume after each network error, until several attempts in a row get no further than an earlier one."""
    largest_size = partial.stat().st_size
    attempts_without_progress = 0
    while True:
        try:
            _download_remainder(url, partial)
            return
        except _NETWORK_ERRORS as error:
            size = partial.stat().st_size
            if size > largest_size:
                largest_size = size
                attempts_without_progress = 0
            else:
                attempts_without_progress += 1
            is_missing = isinstance(error, urllib.error.HTTPError) and error.code == HTTPStatus.NOT_FOUND
            if is_missing or attempts_without_progress == MAX_ATTEMPTS_WITHOUT_PROGRESS:
                raise RunError(
                    f"{url}: the download failed ({error}). Run again to resume it, "
                    "or name a copy with --corpus DIR, or a mirror with corpus.url."
                ) from None
            pause = FIRST_PAUSE_SECONDS * 3**attempts_without_progress
            log.info("  %s; trying again in %g s", error, pause)
            time.sleep(pause)


def _download_remainder(url: str, partial: Path) -> None:
    """Make one request, for the bytes that `partial` does not have yet."""
    offset = partial.stat().st_size
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    try:
        response = urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=TIMEOUT_SECONDS)
    except ValueError:
        raise InputError(f"corpus.url: '{url}' is not a URL. Begin it with https://.") from None
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # the file is complete already
        raise
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        offset = 0  # the server ignored the range, and sends the whole file
    content_length = response.headers.get("Content-Length")
    total = offset + int(content_length) if content_length else None
    mode = "ab" if offset else "wb"
    with response, open(partial, mode) as file, Progress("download", total, "B", done=offset) as progress:
        while chunk := response.read(_CHUNK_BYTES):
            file.write(chunk)
            progress.advance(len(chunk))
    if total is not None and progress.done < total:
        raise ConnectionError(f"the connection closed after {progress.done} of {total} bytes")


def unpack(archive: Path, inner_folder: str, target: Path) -> None:
    """Unpack the plain files under a tar archive's `inner_folder` into the new folder `target`.

    An archive that has links, devices, absolute paths or paths with `..` is refused.
    """
    try:
        with (
            atomic_folder(target) as folder,
            tarfile.open(archive) as tar,
            Progress("unpack", None, "files") as progress,
        ):
            for member in tar:
                name = PurePath(member.name)
                # On Windows, even a later part can have an anchor, as in corpus/C:x.
                leads_outside = any(part == ".." or PurePath(part).anchor for part in name.parts)
                if leads_outside or not (member.isfile() or member.isdir()):
                    raise InputError(f"{archive}: the entry '{member.name}' is unsafe. Use another source.")
                if not name.is_relative_to(inner_folder):
                    continue
                if content := tar.extractfile(member):  # None for a folder
                    path = folder / name.relative_to(inner_folder)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "wb") as file:
                        shutil.copyfileobj(content, file)
                    progress.advance()
            if not progress.done:
                raise InputError(f"{archive}: there is no folder {inner_folder} in it. Check corpus.url.")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{archive}: this is not a whole tar archive. Run again to download it afresh.") from None
