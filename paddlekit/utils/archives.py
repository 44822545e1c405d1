"""Unpacks tar and zip files, only below their own folder, and never over a user's file."""

import contextlib
import filecmp
import functools
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from paddlekit.errors import DataError
from paddlekit.utils import atomic, checks, logging
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.downloads import download

_UTF8_NAME = 0x800
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    KeyError,
    RuntimeError,
)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a folder


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Windows writes names in its own code page, and does not say which."""
    for encoding in () if entry.flag_bits & _UTF8_NAME else ("utf-8", "gb18030"):
        with contextlib.suppress(UnicodeError):
            return entry.filename.encode("cp437").decode(encoding)
    return entry.filename


def _leaves(name: str) -> bool:
    first = posixpath.normpath(name.replace("\\", "/")).partition("/")[0]
    return bool(PureWindowsPath(name).anchor) or first == ".."


def _tar_member(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> Member:
    base = entry.name.rpartition("/")[0] if entry.issym() else ""
    is_link = entry.issym() or entry.islnk()
    if entry.isdev() or (is_link and _leaves(posixpath.join(base, entry.linkname))):
        raise DataError(f"{path} holds {entry.name!r}, a device or a link to outside its folder.")
    opener = None if entry.isdir() else functools.partial(archive.extractfile, entry)
    return Member(entry.name, entry.size, opener)


@contextlib.contextmanager
def members_of(path: Path) -> Iterator[list[Member]]:
    """A link inside the archive opens as the file that it names."""
    try:
        if tarfile.is_tarfile(path):
            with tarfile.open(path) as tar:
                yield [_tar_member(tar, entry, path) for entry in tar]
        else:
            with zipfile.ZipFile(path) as zipped:
                yield [
                    Member(
                        _zip_name(e),
                        e.file_size,
                        None if e.is_dir() else functools.partial(zipped.open, e),
                    )
                    for e in zipped.infolist()
                ]
    except _DAMAGE as error:
        raise DataError(
            f"{path} is not a whole tar or zip file ({error}). Fetch it again."
        ) from error


def decompress(fname: PathLike) -> None:
    """Unpack beside the archive. Nothing is written if a member would land outside its folder."""
    path = Path(fname)
    if not path.is_file():
        raise DataError(f"{path} is not a file. Check the path.")
    root = path.absolute().parent.resolve()
    with members_of(path) as members, tempfile.TemporaryDirectory(prefix=".", dir=root) as staging:
        targets = [root / member.name.replace("\\", "/") for member in members]
        for member, target in zip(members, targets, strict=True):
            if _leaves(member.name) or not target.resolve().is_relative_to(root):
                raise DataError(f"{path} holds {member.name!r}, which would land outside {root}.")
        if (needed := sum(member.size for member in members)) > shutil.disk_usage(root).free:
            raise DataError(f"{path} unpacks to {needed >> 20:,} MiB, more than the disk has free.")
        staged = {}
        for number, (member, target) in enumerate(zip(members, targets, strict=True)):
            if member.open is not None and (source := member.open()) is not None:
                staged[target] = Path(staging, str(number))
                with source, staged[target].open("wb") as file:
                    shutil.copyfileobj(source, file)
        for member, target in zip(members, targets, strict=True):
            (target.parent if member.open else target).mkdir(parents=True, exist_ok=True)
        kept = [t for t, new in staged.items() if os.path.lexists(t) and not _is_same(t, new)]
        for target, new in staged.items():
            if not os.path.lexists(target):
                atomic.rename(new, target)
    if kept:
        logging.warning(f"Kept these files, which differ from {path}'s: {checks.first_few(kept)}.")


def _is_same(old: Path, new: Path) -> bool:
    return old.is_file() and filecmp.cmp(old, new, shallow=False)


def download_and_decompress(url: str, path: PathLike = ".") -> None:
    decompress(download(url, path))
