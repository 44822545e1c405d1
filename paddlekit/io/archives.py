"""Unpacks tar and zip files, only below their own folder, and never over a user's file."""

import contextlib
import filecmp
import functools
import gzip
import lzma
import math
import os
import posixpath
import re
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from paddlekit.errors import DataError
from paddlekit.io import atomic, workspaces
from paddlekit.io.atomic import PathLike
from paddlekit.io.downloads import download
from paddlekit.runtime import checks, logging

MAX_MEMBERS = 5_000_000

_UTF8_NAME, _HAS_PASSWORD = 0x800, 0x1
# Every code page in which Windows writes names. One that is missing would be taken for another.
_NAME_ENCODINGS: tuple[str, ...] = ("utf-8", "gb18030", "big5", "cp932", "cp949", "cp874")
_NAME_ENCODINGS += ("cp866", "cp1125", "cp850", "cp437", "cp852", "cp857")
_NAME_ENCODINGS += ("cp775", "cp737", "cp862", "cp720")
_NO_MATCH = "ascii"  # which the names in question never are
_DEFLATE64 = 9
# chardet scores a few words low even when it is right, so its lead over other readings decides.
_SURE_LEAD = 3
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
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
    link: str = ""  # the name of the member that it stands for
    is_guessed: bool = False  # its name may be garbled, since its encoding is unsure


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Return an entry's name. Unless it is marked as UTF-8, its raw bytes are kept as escapes."""
    # Python has read a second, Unicode name if it differs from the stored one.
    has_two = entry.filename.replace("\\", "/") != entry.orig_filename.replace("\\", "/")
    if entry.flag_bits & _UTF8_NAME or has_two:
        return entry.filename
    return entry.orig_filename.encode("cp437").decode("ascii", "surrogateescape")


def _undecoded(name: str) -> bytes | None:
    is_escaped = re.search("[\udc80-\udcff]", name)
    return name.encode("utf-8", "surrogateescape") if is_escaped else None


def _encoding_of_names(names: Iterable[bytes], named: str | None = None) -> tuple[str, bool]:
    """Guess the code page in which Windows wrote these names, and say whether the guess is sure."""
    import chardet  # not at the top: it would add a fifth to a first prediction

    parts = dict.fromkeys(part for name in names for part in name.split(b"/") if not part.isascii())
    sample = b"\n".join(parts)
    guesses = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=(*_NAME_ENCODINGS, _NO_MATCH),
        no_match_encoding=_NO_MATCH,
    )
    encoding, confidence = (guesses[0]["encoding"] or _NO_MATCH).lower(), guesses[0]["confidence"]
    if encoding == _NO_MATCH:
        return named or "cp437", bool(named)
    text = sample.decode(encoding, "replace")
    rivals = [g for g in guesses[1:] if sample.decode(g["encoding"] or encoding, "replace") != text]
    # Single characters are no evidence: the bytes of 猫 in GBK are those of è in UTF-8.
    has_words = max(map(len, parts)) > 2
    is_sure = has_words and all(confidence > _SURE_LEAD * g["confidence"] for g in rivals)
    # --encoding also names that of the label files, which a Mac may have packed under UTF-8 names.
    if named and not (is_sure and encoding == "utf-8"):
        return named, True
    return encoding, is_sure


def _decoded(members: list[Member], path: Path, named: str | None) -> list[Member]:
    """Return the members with all of their names decoded in one and the same encoding."""
    if not (names := list(filter(None, (_undecoded(member.name) for member in members)))):
        return members
    encoding, is_sure = _encoding_of_names(names, named)

    def decoded(name: str) -> str:
        try:
            return raw.decode(encoding) if (raw := _undecoded(name)) else name
        except UnicodeError as error:
            raise DataError(
                f"The names in {path} are not {encoding}. Name their encoding with --encoding, "
                "such as gbk or cp932, or unpack it yourself."
            ) from error

    return [
        member._replace(
            name=decoded(member.name),
            link=decoded(member.link),
            is_guessed=not is_sure and not member.name.isascii(),
        )
        for member in members
    ]


def leaves(name: str) -> bool:
    """Whether a member of this name would land outside the folder that it is unpacked into."""
    first = posixpath.normpath(name.replace("\\", "/")).partition("/")[0]
    return bool(PureWindowsPath(name).anchor) or first == ".."


def _tar_member(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> Member:
    base = entry.name.rpartition("/")[0] if entry.issym() else ""
    link = posixpath.join(base, entry.linkname) if entry.issym() or entry.islnk() else ""
    if entry.isdev() or leaves(link):
        raise DataError(f"{path} holds {entry.name!r}, a device or a link to outside its folder.")
    opener = None if entry.isdir() else functools.partial(archive.extractfile, entry)
    return Member(entry.name, entry.size, opener, link)


def _tar_members(archive: tarfile.TarFile, path: Path) -> Iterator[Member]:
    yield from (_tar_member(archive, entry, path) for entry in archive)
    # tarfile takes a file that is cut off between two members for a whole one.
    assert archive.fileobj is not None
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("its end is missing")
    archive.fileobj.read(1 << 24)  # past the padding, since gzip's checksum comes last


def _zip_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, path: Path) -> Member:
    name, link = _zip_name(entry), ""
    if entry.flag_bits & _HAS_PASSWORD:
        raise DataError(f"{path} needs a password. Unpack it with another program.")
    if entry.compress_type == _DEFLATE64:
        raise DataError(
            f"{path} is compressed with Deflate64, which Windows uses for large zips and Python "
            "can't read. Unpack it with Windows or 7-Zip, and give the folder."
        )
    if stat.S_ISLNK(entry.external_attr >> 16):
        with archive.open(entry) as content:
            target = content.read(4096).decode("ascii", "surrogateescape")
            link = posixpath.join(posixpath.dirname(name), target)
    opener = None if name.endswith(("/", "\\")) else functools.partial(archive.open, entry)
    return Member(name, entry.file_size, opener, link)


def _within_limits(members: Iterable[Member], path: Path, max_bytes: float) -> list[Member]:
    """List the members, stopping at the first over a limit, since listing a tar decompresses it."""
    found, size = [], 0
    for member in members:
        found.append(member)
        if len(found) > MAX_MEMBERS or (size := size + member.size) > max_bytes:
            limit = f"{max_bytes:,} bytes" if size > max_bytes else f"{MAX_MEMBERS:,} files"
            raise DataError(f"{path} holds over the limit of {limit}. Unpack it yourself.")
    return found


@contextlib.contextmanager
def members_of(
    path: Path, max_bytes: float = math.inf, encoding: str | None = None
) -> Iterator[list[Member]]:
    """Open a tar or zip file and yield its members. A link in a tar opens as the file it names."""
    try:
        if tarfile.is_tarfile(path):
            with tarfile.open(path, encoding="ascii") as tar:  # other bytes are kept as escapes
                members = _tar_members(tar, path)
                yield _decoded(_within_limits(members, path, max_bytes), path, encoding)
        else:
            with zipfile.ZipFile(path) as zipped:
                members = (_zip_member(zipped, entry, path) for entry in zipped.infolist())
                yield _decoded(_within_limits(members, path, max_bytes), path, encoding)
    except NotImplementedError as error:
        raise DataError(f"Can't read {path}: {error}. Unpack it with another program.") from error
    except _DAMAGE as error:
        raise DataError(
            f"{path} is not a whole tar or zip file ({error}). Fetch it again."
        ) from error


def decompress(fname: PathLike) -> None:
    """Unpack beside the archive. Nothing is written if a member would land outside its folder.

    Args:
        fname: A zip or tar file.

    Example:
        >>> folder = pdx.utils.decompress("parts.zip")
    """
    path = Path(fname)
    if not path.is_file():
        raise DataError(f"{path} is not a file. Check the path.")
    root = path.absolute().parent.resolve()
    workspaces.clear_abandoned(root)
    with members_of(path) as members, workspaces.workspace(root, path) as staging:
        targets = [root / member.name.replace("\\", "/") for member in members]
        for member, target in zip(members, targets, strict=True):
            if leaves(member.name) or not target.resolve().is_relative_to(root):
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
    """Fetch an archive, and unpack it.

    Args:
        url: Its address.
        path: The folder for both.

    Example:
        >>> pdx.utils.download_and_decompress("https://example.com/parts.zip", "data")
    """
    decompress(download(url, path))
