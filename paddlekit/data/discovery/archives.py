"""Unpacks a zip or tar of a dataset into the cache, once."""

import hashlib
import os
import posixpath
import shutil
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from paddlekit.core.files import real
from paddlekit.errors import DataError
from paddlekit.utils import atomic, checks, logging
from paddlekit.utils.archives import Member, leaves, members_of
from paddlekit.utils.home import CACHE_VARIABLE, cache_folder
from paddlekit.utils.text import named_encoding

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_DEPTH = 64
MAX_GROWTH, SMALL_BYTES = 200, 1 << 30  # up to SMALL_BYTES, an archive may grow by any factor

_GUESSED = ".guessed"  # a file with this ending marks a copy whose names may be garbled
_CURE = "Unpack it yourself, and give the folder."


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS) and path.is_file()


def _cache_of(archive: Path) -> Path:
    state = archive.stat()
    key = ascii((str(real(archive)), state.st_size, state.st_mtime_ns, named_encoding())).encode()
    return cache_folder("datasets") / hashlib.sha256(key).hexdigest()[:16]


def refuse_guessed_classes(archive: Path, classes: Iterable[str]) -> None:
    """A garbled name does no harm to a file. As the name of a class it is a wrong label."""
    names = [name for name in classes if not name.isascii()]
    if names and _cache_of(archive).with_suffix(_GUESSED).exists():
        raise DataError(
            f"{archive} does not say in which encoding its names are, so its classes may not be "
            f"{checks.first_few(names)}. Name it with --encoding: utf-8, or gbk for an archive "
            "from Chinese Windows, big5 from Taiwanese, cp932 from Japanese or cp949 from Korean."
        )


def unpacked(archive: Path) -> Path:
    """A folder with its files. Links become copies, so nothing can be written outside it."""
    state, folder = archive.stat(), _cache_of(archive)
    max_bytes = max(SMALL_BYTES, MAX_GROWTH * state.st_size)
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # each rank of a run comes here
            if not folder.is_dir() or not any(folder.iterdir()):
                logging.info(f"Unpacking {archive} into {folder}.")
                with members_of(archive, max_bytes) as members, atomic.new_folder(folder) as new:
                    if any(member.is_guessed for member in members):
                        folder.with_suffix(_GUESSED).touch()
                    _write(archive, [m for m in members if m.open], new, max_bytes)
    except OSError as error:
        raise DataError(f"Can't unpack {archive}: {error}. {_CURE}") from error
    return folder


def _place(archive: Path, name: str, folder: Path) -> Path:
    parts = posixpath.normpath(name.replace("\\", "/")).split("/")
    # Windows drops a name's last dots and spaces, and takes a colon for a drive or a stream.
    is_odd = any(not part.strip(". ") or (os.name == "nt" and ":" in part) for part in parts)
    if leaves(name) or is_odd:
        raise DataError(f"{archive} names {name!r:.200}, which lies outside it. {_CURE}")
    if len(parts) > MAX_DEPTH:
        raise DataError(f"{archive} nests over the limit of {MAX_DEPTH} folders. {_CURE}")
    return folder.joinpath(*parts)


def _write(archive: Path, members: list[Member], folder: Path, max_bytes: int) -> None:
    if not members:
        raise DataError(f"{archive} is empty. Check that it is the right file.")
    places = [_place(archive, member.name, folder) for member in members]
    sizes = {place: m.size for place, m in zip(places, members, strict=True) if not m.link}
    sources = {m: _place(archive, m.link, folder) for m in members if m.link}
    for link, source in sources.items():
        if source not in sizes:
            raise DataError(f"{archive} holds {link.name!r:.200}, a link to no file in it. {_CURE}")
    if (needed := sum(sizes.values()) + sum(map(sizes.__getitem__, sources.values()))) > max_bytes:
        raise DataError(f"{archive} holds over the limit of {max_bytes:,} bytes. {_CURE}")
    if needed > shutil.disk_usage(folder).free:
        raise DataError(
            f"{archive} unpacks to {needed >> 20:,} MiB, more than {cache_folder('datasets')} has "
            f"free. Make room, or set {CACHE_VARIABLE} to a folder on another disk."
        )
    for member, place in sorted(zip(members, places, strict=True), key=lambda p: bool(p[0].link)):
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.exists():  # also in another case of letters, where the disk takes that for one
            raise DataError(f"{archive} holds {member.name!r:.200} twice. {_CURE}")
        content = sources[member].open("rb") if member.link else member.open and member.open()
        assert content is not None
        with content, place.open("xb") as file:
            shutil.copyfileobj(content, file)
