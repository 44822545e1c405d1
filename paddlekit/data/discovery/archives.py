"""Unpacks a zip or tar of a dataset into the cache, once."""

import contextlib
import functools
import hashlib
import io
import lzma
import os
import re
import shutil
import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from filelock import FileLock

from paddlekit.core.files import real
from paddlekit.errors import DataError
from paddlekit.utils import atomic, logging
from paddlekit.utils.home import CACHE_VARIABLE, cache_folder
from paddlekit.utils.text import read_text

ZIP = ".zip"
ENDINGS = (ZIP, ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_FILES, MAX_DEPTH = 5_000_000, 64
MAX_GROWTH, SMALL_BYTES = 200, 1 << 30  # up to SMALL_BYTES, an archive may grow by any factor

_UTF8_FLAG, _PASSWORD_FLAG = 0x800, 0x1
_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, UnicodeError)
_CURE = "Unpack it yourself, and give the folder."


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None = None
    link: str = ""  # the member that a link stands for


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS) and path.is_file()


def unpacked(archive: Path) -> Path:
    """A folder with its files. Links become copies, and nothing is written outside the folder."""
    try:
        with contextlib.ExitStack() as stack:
            members, names = _opened(archive, stack)
            state = archive.stat()
            key = ascii((real(archive), state.st_size, state.st_mtime_ns, names)).encode()
            folder = cache_folder("datasets") / hashlib.sha256(key).hexdigest()[:16]
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):  # each rank of a run comes here
                if not folder.is_dir() or not any(folder.iterdir()):
                    logging.info(f"Unpacking {archive} into {folder}.")
                    with atomic.new_folder(folder) as staging:
                        _write(archive, members, staging)
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise DataError(f"{archive} is damaged or cut off: {reason}. Fetch it again.") from error
    except (OSError, NotImplementedError) as error:
        raise DataError(f"Can't unpack {archive}: {error}. {_CURE}") from error
    return folder


def _opened(archive: Path, stack: contextlib.ExitStack) -> tuple[Iterator[_Member], list[str]]:
    """The members; and a zip's names, since those depend on the encoding that is chosen."""
    if not archive.name.lower().endswith(ZIP):
        return _tar_members(archive, stack.enter_context(tarfile.open(archive))), []
    file = stack.enter_context(zipfile.ZipFile(archive))
    names = _zip_names(archive, file.infolist())
    return _zip_members(archive, file, names), names


def _zip_names(archive: Path, entries: list[zipfile.ZipInfo]) -> list[str]:
    """Unless flagged as UTF-8, they are in the encoding of the machine that packed them."""
    unflagged = [e for e in entries if not e.flag_bits & _UTF8_FLAG and not e.filename.isascii()]
    raw = b"/\t/".join(entry.orig_filename.encode("cp437") for entry in unflagged)
    try:
        text = raw.decode()
    except UnicodeError:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, archive.name)).write_bytes(raw)
            text = read_text(path)
    decoded = dict(zip(unflagged, text.split("/\t/"), strict=False))
    return [decoded.get(entry, entry.filename) for entry in entries]


def _zip_members(archive: Path, file: zipfile.ZipFile, names: list[str]) -> Iterator[_Member]:
    for entry, name in zip(file.infolist(), names, strict=True):
        if entry.flag_bits & _PASSWORD_FLAG:
            raise DataError(f"{archive} needs a password. {_CURE}")
        if stat.S_ISLNK(entry.external_attr >> 16):
            with file.open(entry) as content:
                target = os.fsdecode(content.read(4096))
            yield _Member(name, 0, link=_beside(name, target))
        elif not name.endswith(("/", "\\")):
            yield _Member(name, entry.file_size, functools.partial(file.open, entry))


def _tar_members(archive: Path, file: tarfile.TarFile) -> Iterator[_Member]:
    for count, entry in enumerate(file):
        _check_count(archive, count)
        if entry.isfile():
            yield _Member(entry.name, entry.size, functools.partial(file.extractfile, entry))
        elif entry.issym():
            yield _Member(entry.name, 0, link=_beside(entry.name, entry.linkname))
        elif entry.islnk():
            yield _Member(entry.name, 0, link=entry.linkname)
        elif not entry.isdir():
            raise DataError(f"{archive} holds {entry.name!r}, which is a device or a pipe. {_CURE}")
    # tarfile takes a file that is cut off between two members for a whole one.
    assert file.fileobj is not None
    file.fileobj.seek(file.offset)
    if file.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("its end is missing")
    while file.fileobj.read(1 << 20):  # gzip's checksum comes last
        pass


def _beside(name: str, target: str) -> str:
    return os.path.normpath(Path(name).parent / target)


def _check_count(archive: Path, count: int) -> None:
    if count >= MAX_FILES:
        raise DataError(f"{archive} holds over the limit of {MAX_FILES:,} files. {_CURE}")


def _place(archive: Path, name: str, folder: Path) -> Path:
    parts = [part for part in re.split(r"[\\/]", name) if part not in ("", ".")]
    is_absolute = re.match(r"[\\/]|[A-Za-z]:", name) or (os.name == "nt" and ":" in name)
    if is_absolute or not parts or any(not part.strip(". ") for part in parts):
        raise DataError(f"{archive} names {name!r:.200}, which lies outside it. {_CURE}")
    if len(parts) > MAX_DEPTH:
        raise DataError(f"{archive} nests over the limit of {MAX_DEPTH} folders. {_CURE}")
    return folder.joinpath(*parts)


def _write(archive: Path, members: Iterator[_Member], folder: Path) -> None:
    most = max(SMALL_BYTES, MAX_GROWTH * archive.stat().st_size)
    free, written, links = shutil.disk_usage(folder).free, 0, []

    def put(member: _Member) -> None:
        nonlocal written
        if (written := written + member.size) > most:
            raise DataError(f"{archive} grows over the limit of {MAX_GROWTH} times. {_CURE}")
        if written > free:
            raise DataError(
                f"{archive} does not fit into {cache_folder('datasets')}. Make room, or set "
                f"{CACHE_VARIABLE} to a folder on another disk."
            )
        path = _place(archive, member.name, folder)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            raise DataError(f"{archive} holds {member.name!r:.200} twice. {_CURE}")
        source = member.open and member.open()
        assert source is not None
        with source, path.open("xb") as target:
            shutil.copyfileobj(source, target)

    for count, member in enumerate(members):
        _check_count(archive, count)
        if member.open:
            put(member)
        else:
            links.append(member)
    for link in links:
        if not (path := _place(archive, link.link, folder)).is_file():
            raise DataError(f"{archive} holds {link.name!r:.200}, a link to no file in it. {_CURE}")
        put(_Member(link.name, path.stat().st_size, functools.partial(io.FileIO, path)))
    if not written:
        raise DataError(f"{archive} is empty. Check that it is the right file.")
