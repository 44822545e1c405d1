"""Downloads that show progress, retry, resume, and wait for another process with the same file."""

import http.client
import os
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import IO

import filelock

from paddlekit.errors import DiskFullError, DownloadError, PaddlekitError, UsageError
from paddlekit.io import atomic, workspaces
from paddlekit.io.atomic import PathLike
from paddlekit.io.files import checksum
from paddlekit.runtime import logging

OFFLINE_VARIABLES = ("PADDLEKIT_OFFLINE", "HF_HUB_OFFLINE")
MIRROR_VARIABLE = "PADDLEKIT_MIRROR"
TRIES_WITHOUT_PROGRESS, FIRST_PAUSE_SECONDS = 3, 0.5

_TIMEOUT_SECONDS, _CHUNK, _MOST_TRIES = 20, 1 << 16, 100
_PARTIAL, _UNSATISFIABLE, _WORTH_RETRYING = 206, 416, (408, 425, 429)


def is_offline() -> bool:
    values = (os.environ.get(name, "").lower() for name in OFFLINE_VARIABLES)
    return any(value in ("1", "true", "yes", "on") for value in values)


def mirrored(url: str) -> str:
    """Map `https://host/path` to `<mirror>/host/path`, the layout that `wget -x` makes."""
    mirror = os.environ.get(MIRROR_VARIABLE)
    return f"{mirror.rstrip('/')}/{url.partition('://')[2]}" if mirror else url


def fetch(url: str, target: Path, check: Callable[[Path], object] | None = None) -> Path:
    """Download `url` unless `target` exists. `check` should raise if the wrong file arrives."""
    if target.is_file():
        return target
    if urllib.parse.urlsplit(url).scheme not in ("http", "https"):
        raise UsageError(f"Only http and https addresses are downloaded, not {url!r}.")
    if is_offline():
        raise DownloadError(f"Downloads are switched off by {' or '.join(OFFLINE_VARIABLES)}.")
    with workspaces.naming_full_disk(target):
        return _fetch(url, target, check)


def _fetch(url: str, target: Path, check: Callable[[Path], object] | None) -> Path:
    atomic.check_folder_path(target.parent)
    target.parent.mkdir(parents=True, exist_ok=True)
    part, stamp, lock = (target.with_name(f".{target.name}.{n}") for n in ("part", "stamp", "lock"))
    with filelock.FileLock(lock):
        if target.is_file():  # another process had the lock first
            return target
        _fill(url, part, stamp)
        stamp.unlink(missing_ok=True)
        try:
            if check is not None:
                check(part)
        except DiskFullError:  # in the temporary folder, which says nothing about the file
            raise
        except PaddlekitError as error:
            part.unlink()
            raise DownloadError(f"What {url} sent is not the file: {error}") from error
        atomic.rename(part, target)
    return target


def _fill(url: str, part: Path, stamp: Path) -> None:
    failures, furthest = 0, _size(part)
    for attempt in range(1, _MOST_TRIES + 1):
        try:
            return _transfer(url, part, stamp)
        except (OSError, http.client.HTTPException) as error:
            if workspaces.is_disk_full(error):
                raise
            status = getattr(error, "code", 500)
            failures = 1 if _size(part) > furthest else failures + 1
            furthest = max(furthest, _size(part))
            if status == _UNSATISFIABLE:
                part.unlink(missing_ok=True)
            is_hopeless = status < 500 and status not in (*_WORTH_RETRYING, _UNSATISFIABLE)
            if is_hopeless or failures >= TRIES_WITHOUT_PROGRESS or attempt == _MOST_TRIES:
                raise DownloadError(f"Can't download {url}: {error}.") from error
            logging.warning(f"Downloading {url} failed ({error}). Trying again.")
            time.sleep(FIRST_PAUSE_SECONDS * 2 ** (failures - 1))


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _transfer(url: str, part: Path, stamp: Path) -> None:
    """Download the rest of `part`. `stamp` holds its version, so two versions never get joined."""
    start, headers = _size(part) if stamp.exists() else 0, {"User-Agent": "paddlekit"}
    if start:
        headers["Range"] = f"bytes={start}-"
        headers.update({"If-Range": version} if (version := stamp.read_text()) else {})
    request = urllib.request.Request(url, headers=headers)
    with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
        if response.status != _PARTIAL:
            start = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {start}-"):
            part.unlink(missing_ok=True)
            raise OSError("the server sent another part of the file")
        with part.open("ab" if start else "wb") as file:
            stamp.write_text(response.headers["ETag"] or response.headers["Last-Modified"] or "")
            _copy(response, file, start, url.rpartition("/")[2])


def _copy(response: http.client.HTTPResponse, file: IO[bytes], done: int, name: str) -> None:
    total = 0 if response.length is None else done + response.length
    with logging.progress_bar(total, name, done) as bar:
        bar.unit, bar.unit_scale = "B", True
        while chunk := response.read1(_CHUNK):
            file.write(chunk)
            before, done = done, done + len(chunk)
            bar.update(len(chunk))
            if bar.disable and total and 4 * before // total < 4 * done // total:
                logging.info(f"{name}: {done / total:.0%} of {total / 2**20:.1f} MiB")
    if done < total:
        raise OSError(f"the connection closed after {done:,} of {total:,} bytes")


def download(url: str, path: PathLike, md5sum: str | None = None) -> str:
    """Fetch a file, unless it is there already, and return its path.

    Args:
        url: Its address.
        path: The folder to put it in.
        md5sum: The checksum that it must have.

    Example:
        >>> file = pdx.utils.download("https://example.com/parts.zip", "downloads")
    """
    name = (
        urllib.parse.unquote(urllib.parse.urlsplit(url).path).replace("\\", "/").rpartition("/")[2]
    )
    if name in ("", ".", "..") or set(name) & set(":\0"):
        raise UsageError(f"{url!r} does not end in a file's name.")

    def check(file: Path) -> None:
        if md5sum is not None and (found := checksum(file, "md5")) != md5sum.lower():
            raise DownloadError(f"{file} has the MD5 sum {found}, not {md5sum}. Move it away.")

    target = Path(path, name)
    if target.is_file():
        check(target)
    return str(fetch(url, target, check))
