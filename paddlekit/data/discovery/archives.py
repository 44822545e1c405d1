"""Unpacks a zip or tar of a dataset into the cache, and keeps that copy true to it."""

import contextlib
import hashlib
import itertools
import json
import os
import posixpath
import shutil
from pathlib import Path

import msgspec
from filelock import FileLock

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.errors import DataError
from paddlekit.io import atomic
from paddlekit.io.archives import Member, leaves, members_of
from paddlekit.io.files import real
from paddlekit.io.storage import caches
from paddlekit.io.storage.home import CACHE_VARIABLE, cache_folder
from paddlekit.runtime import checks, logging

ENDINGS = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
MAX_DEPTH = 64
MAX_GROWTH, SMALL_BYTES = 200, 1 << 30  # up to SMALL_BYTES, an archive may grow by any factor

_CACHE = "datasets"
_CURE = "Unpack it yourself, and give the folder."


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(ENDINGS) and path.is_file()


class _Inventory(msgspec.Struct):
    """What a copy held when it was unpacked. It lies beside the copy."""

    archive: str
    has_guessed_names: bool  # which may be garbled
    files: dict[str, tuple[int, int]]  # the size and time of each


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:12]


def _cache_of(archive: Path, encoding: str | None) -> Path:
    """All copies of one archive start with the same name."""
    state = archive.stat()
    version = _digest(state.st_size, state.st_mtime_ns, encoding)
    return cache_folder(_CACHE) / f"{_digest(str(real(archive)))}-{version}"


def _inventory_of(folder: Path) -> _Inventory | None:
    try:
        return msgspec.convert(json.loads(folder.with_suffix(".json").read_bytes()), _Inventory)
    except (OSError, ValueError, msgspec.ValidationError):
        return None


def _files_in(folder: Path) -> dict[str, tuple[int, int]]:
    found = {}
    for root, folders, names in os.walk(folder):
        home = Path(root).relative_to(folder).as_posix()
        for name in [*names, *(name for name in folders if Path(root, name).is_symlink())]:
            facts = Path(root, name).lstat()
            found[f"{home}/{name}"] = facts.st_size, facts.st_mtime_ns
    return found


def refuse_guessed_classes(archive: Path, found: FolderData) -> None:
    """A garbled name does no harm to a file. As the name of a class it is a wrong label."""
    names = [name for name in found.labels if not name.isascii()]
    inventory = _inventory_of(_cache_of(archive, found.context.encoding)) if names else None
    if inventory and inventory.has_guessed_names:
        raise DataError(
            f"{archive} does not say in which encoding its names are, so its classes may not be "
            f"{checks.first_few(names)}. Name it with --encoding: utf-8, or gbk for an archive "
            "from Chinese Windows, big5 from Taiwanese, cp932 from Japanese, cp949 from Korean, "
            "cp850 from Western European, cp852 from Central European or cp866 from Russian. "
            "`chcp` on the machine that made it prints the number."
        )


def unpacked(archive: Path, encoding: str | None = None) -> Path:
    """Returns a folder with its files. Links become copies, so nothing is written outside it."""
    folder = _cache_of(archive, encoding)
    try:
        # Each rank of a run comes here.
        with FileLock(caches.private_folder(_CACHE) / f".{folder.name.partition('-')[0]}.lock"):
            _drop_older_copies(folder)
            inventory = _inventory_of(folder)
            if inventory is None or inventory.files != _files_in(folder):
                if folder.exists():
                    logging.info(f"{folder} is no longer as it was unpacked, so it is replaced.")
                    _delete(folder)
                _unpack(archive, folder, encoding)
            caches.hold(folder)
    except OSError as error:
        raise DataError(f"Can't unpack {archive}: {error}. {_CURE}") from error
    _trim(folder.parent)
    return folder


def _unpack(archive: Path, folder: Path, encoding: str | None) -> None:
    logging.info(f"Unpacking {archive} into {folder}.")
    max_bytes = max(SMALL_BYTES, MAX_GROWTH * archive.stat().st_size)
    with members_of(archive, max_bytes, encoding) as members, atomic.new_folder(folder) as new:
        _write(archive, [member for member in members if member.open], new, max_bytes)
        files = _files_in(new)
        files.pop("./.unfinished", None)  # new_folder's own mark
        inventory = _Inventory(str(real(archive)), any(m.is_guessed for m in members), files)
        content = json.dumps(msgspec.structs.asdict(inventory))
        atomic.write_file(folder.with_suffix(".json"), content.encode())
    folder.chmod(0o700)


def _delete(folder: Path) -> None:
    """Delete what came from the archive. Files that someone added or changed are moved aside."""
    inventory = _inventory_of(folder)
    for name, facts in _files_in(folder).items():
        if inventory and inventory.files.get(name) == facts:
            (folder / name).unlink()
    for root, _, _ in os.walk(folder, topdown=False):
        with contextlib.suppress(OSError):  # it is not empty
            Path(root).rmdir()
    if folder.exists():
        places = (folder.with_name(f"kept_{number}") for number in itertools.count(1))
        kept = atomic.rename(folder, next(place for place in places if not place.exists()))
        logging.info(f"The files that were added to {folder}, or changed there, are now in {kept}.")
    folder.with_suffix(".json").unlink(missing_ok=True)


def _copies(cache: Path, start: str = "") -> list[Path]:
    return [path.with_suffix("") for path in cache.glob(f"{start}*-*.json")]


def _drop_older_copies(folder: Path) -> None:
    """Deletes older copies of the archive, except any that another run is training on."""
    for copy in _copies(folder.parent, folder.name.partition("-")[0]):
        if copy != folder:
            caches.release(copy)
            caches.drop(copy, _delete)


def _trim(cache: Path) -> None:
    """A copy is stale too once its archive is gone."""
    sizes = {}
    for copy in _copies(cache):
        if inventory := _inventory_of(copy):
            is_orphan = not os.path.exists(inventory.archive)  # noqa: PTH110 - this never raises
            if not (is_orphan and caches.drop(copy, _delete)):
                sizes[copy] = sum(size for size, _ in inventory.files.values())
    caches.trim(_CACHE, list(sizes), _delete, sizes.__getitem__)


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
            f"{archive} unpacks to {needed >> 20:,} MiB, more than {cache_folder(_CACHE)} has "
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
