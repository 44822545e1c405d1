"""Paths for native libraries that can't open every name.

On Windows, Paddle, paddle2onnx and onnx take a name's UTF-8 bytes as text in the system's code
page, so they lose any file whose path is not ASCII. With a Chinese user name, that includes the
temporary folder.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from paddlekit.errors import UsageError
from paddlekit.io import workspaces

NEEDS_ASCII = sys.platform == "win32"
_SHARED_FOLDERS = ("PROGRAMDATA", "PUBLIC")  # variables that name folders any user may write in


def is_utf8(path: Path) -> bool:
    """Whether a path is valid UTF-8. Linux allows any bytes, on which native libraries crash."""
    try:
        str(path.absolute()).encode()
    except UnicodeEncodeError:
        return False
    return True


def is_native(path: Path) -> bool:
    return str(path.absolute()).isascii() if NEEDS_ASCII else is_utf8(path)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yield a temporary folder whose path native libraries can open."""
    parents = [tempfile.gettempdir(), *(os.environ.get(name) for name in _SHARED_FOLDERS)]
    for parent in (name for name in parents if name and is_native(Path(name))):
        with contextlib.ExitStack() as stack:
            try:
                scratch = stack.enter_context(workspaces.scratch(Path(parent)))
            except PermissionError:
                continue
            yield scratch
            return
    raise UsageError(
        f"Paddle can't open the temporary folder {parents[0]}, whose path is not ASCII. Set the "
        "variable TMP to a folder such as C:\\Temp."
    )


@contextlib.contextmanager
def readable(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Yield `folder`, or if native libraries can't open it, a copy of its files `names`."""
    if is_native(folder):
        yield folder
        return
    with scratch_folder() as scratch:
        for name in names:
            shutil.copyfile(folder / name, scratch / name)
        yield scratch


@contextlib.contextmanager
def writable(folder: Path) -> Iterator[Path]:
    """Yield `folder`, or if native libraries can't open it, one that is copied there afterwards."""
    if is_native(folder):
        yield folder
        return
    with scratch_folder() as scratch:
        yield scratch
        for file in scratch.iterdir():
            shutil.copyfile(file, folder / file.name)
