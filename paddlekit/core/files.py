"""Finds a user's files, past what operating systems, archivers and editors leave among them."""

import os
from collections.abc import Collection
from pathlib import Path

_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "lost+found"}
    | {"system volume information", "paxheader", "paxheaders"}
)


def is_junk(path: Path) -> bool:
    return _is_junk_name(path.name)


def _is_junk_name(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_FOLDERS


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """All such files below `folder`, in the same order on every system. Links are followed once."""
    found, seen, endings = [], set(), tuple(suffixes)
    for root, folders, files in os.walk(folder, followlinks=True):
        real = Path(root).resolve()
        folders[:] = [] if real in seen else sorted(f for f in folders if not _is_junk_name(f))
        if real not in seen:
            folder = Path(root)
            names = (n for n in files if n.lower().endswith(endings) and not _is_junk_name(n))
            found += [folder / name for name in names]
        seen.add(real)
    return sorted(found, key=Path.as_posix)
