"""Downloads that resume, and archives that cannot write outside their folder."""

import gzip
import hashlib
import http.client
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from asrpipe.errors import InputError, RunError
from asrpipe.files import atomic_folder
from asrpipe.progress import Progress, log

FRUITLESS_ATTEMPTS = 3
TIMEOUT_SECONDS = 60
_CHUNK = 1 << 16


def fetch_archive(url: str, inner: str, target: Path, md5: str | None = None) -> None:
    """Make `target` the folder `inner` of a tar archive on the web."""
    archive = target.with_name(url.rpartition("/")[2])
    if not archive.exists():
        download(url, archive, md5)
    try:
        unpack(archive, inner, target)
    except InputError:
        archive.unlink()  # so that the next run downloads it afresh
        raise
    archive.unlink()


def download(url: str, path: Path, md5: str | None = None) -> None:
    partial = path.with_name(path.name + ".part")
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    log.info("  downloading %s", url)
    furthest, attempts_left = partial.stat().st_size, FRUITLESS_ATTEMPTS
    while True:
        try:
            _append_rest(url, partial)
            break
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            size = partial.stat().st_size
            attempts_left = FRUITLESS_ATTEMPTS if size > furthest else attempts_left - 1
            furthest = max(furthest, size)
            if not attempts_left:
                raise RunError(
                    f"{url}: the download failed ({error}). Run again to resume it, "
                    "or name a copy with --corpus DIR, or a mirror with corpus.url."
                ) from None
    with open(partial, "rb") as file:
        intact = md5 is None or hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest() == md5
    if not intact:
        partial.unlink()
        raise RunError(f"{url}: the download does not have the published MD5 sum, and was deleted. Run again.")
    partial.rename(path)


def _append_rest(url: str, partial: Path) -> None:
    have = partial.stat().st_size
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
        response = urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS)
    except ValueError:
        raise InputError(f"corpus.url: '{url}' is not a URL. Begin it with https://.") from None
    except urllib.error.HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing lies beyond what we have
        raise
    have = have if response.status == HTTPStatus.PARTIAL_CONTENT else 0
    total = have + int(length) if (length := response.headers.get("Content-Length")) else None
    with response, open(partial, "ab" if have else "wb") as file, Progress("download", total, "B", have) as progress:
        while chunk := response.read(_CHUNK):
            progress.advance(file.write(chunk))
    if total is not None and progress.done < total:
        raise ConnectionError(f"the connection closed after {progress.done} of {total} bytes")


def unpack(archive: Path, inner: str, target: Path) -> None:
    """Only plain files are taken. An archive with links, devices or paths that climb is refused."""
    try:
        with (
            atomic_folder(target) as folder,
            tarfile.open(archive) as tar,
            Progress("unpack", None, "files") as progress,
        ):
            for member in tar:
                name = PurePosixPath(member.name)
                if name.is_absolute() or ".." in name.parts or not (member.isfile() or member.isdir()):
                    raise InputError(f"{archive}: the entry '{member.name}' is unsafe. Use another source.")
                if name.is_relative_to(inner) and (content := tar.extractfile(member)):
                    path = folder / name.relative_to(inner)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with open(path, "wb") as file:
                        shutil.copyfileobj(content, file)
                    progress.advance()
            if not progress.done:
                raise InputError(f"{archive}: there is no folder {inner} in it. Check corpus.url.")
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{archive}: this is not a whole tar archive. Run again to download it afresh.") from None
