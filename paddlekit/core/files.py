"""Finds a user's files, past what operating systems, archivers and editors leave among them."""

import os
from collections.abc import Collection
from pathlib import Path

_SYSTEM_FOLDERS = frozenset(
    {"__macosx", "__pycache__", "@eadir", "#recycle", "$recycle.bin", "lost+found"}
    | {"system volume information", "paxheader", "paxheaders"}
)


def is_junk(path: Path) -> bool:
    return path.name.startswith((".", "~$")) or path.name.lower() in _SYSTEM_FOLDERS


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """All such files below `folder`, in the same order on every system. Links are followed once."""
    found, seen = [], set()
    for root, folders, files in os.walk(folder, followlinks=True):
        real = Path(root).resolve()
        folders[:] = [] if real in seen else sorted(f for f in folders if not is_junk(Path(f)))
        if real not in seen:
            paths = (Path(root, name) for name in files)
            found += [p for p in paths if p.suffix.lower() in suffixes and not is_junk(p)]
        seen.add(real)
    return sorted(found, key=Path.as_posix)
