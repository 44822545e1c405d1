"""The SHA-256 of a model's files, which model.yml stores and each reader of such a file checks.

A damaged array still loads, and predicts nonsense without an error.
"""

import shutil
from pathlib import Path

from paddlekit.errors import ModelError
from paddlekit.io.files import checksum
from paddlekit.stored.card import FILE_NAME as CARD
from paddlekit.stored.card import ModelCard


def _stored_beside(path: Path) -> str | None:
    try:
        return ModelCard.read(path.parent).checksums.get(path.name)
    except ModelError:  # a bare weights file, perhaps beside another program's model.yml
        return None


def _matches(path: Path, stored: str | None) -> bool:
    try:
        return stored is None or checksum(path) == stored.lower()
    except OSError as error:
        raise ModelError(f"Can't read {path}: {error.strerror}. Check the path.") from error


def verify(path: Path, card: ModelCard | None = None) -> None:
    """Refuse a file that differs from its checksum in `card`, or else in the model.yml beside it.

    A file without a checksum passes.
    """
    if card is None and not (path.parent / CARD).is_file():
        return
    stored = card.checksums.get(path.name) if card else _stored_beside(path)
    if _matches(path, stored):
        return
    # A run may have replaced the whole folder since its card was read.
    if (latest := _stored_beside(path)) != stored and _matches(path, latest):
        return
    raise ModelError(
        f"{path} is damaged or was changed after it was saved: it does not match its checksum. "
        "Copy or save the model again. If you changed the file on purpose, delete its line under "
        f"`checksums` in {path.parent / CARD}."
    )


def copy_verified(source: Path, target: Path) -> None:
    """Check a file before copying it, or the copy's new checksum would vouch for a damaged file."""
    verify(source)
    shutil.copyfile(source, target)
