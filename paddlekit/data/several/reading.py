"""Reads each of several folders in its own format, and with one kind of labels for all."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from paddlekit.data.discovery.search import MissingFormatError
from paddlekit.data.formats.good_parts import refuse_unsaid_condition, with_good_test_images
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.several.merging import merged
from paddlekit.errors import DataError, UsageError
from paddlekit.io.files import real
from paddlekit.runtime.names import Folders

ReadOne = Callable[[Path, LabelKind | None, str | None], FolderData]

# Where folders give the two kinds of a row, the second can be read as the first.
_READ_AS = (
    (LabelKind.LABEL_MAP, LabelKind.OBJECTS),
    (LabelKind.TAGS, LabelKind.CLASS),
    (LabelKind.CONDITION, LabelKind.CLASS),
)


def folders_in(data: Folders) -> list[Path]:
    """Lists the folders that `data` names, each once."""
    given = list(data) if isinstance(data, list | tuple) else [data]
    paths = [Path(path) for path in given if isinstance(path, str | os.PathLike)]
    if not paths or len(paths) < len(given):
        raise UsageError(f"data must be a folder or a list of folders, not {data!r:.200}.")
    first_names: dict[Path, Path] = {}
    for path in paths:
        first_names.setdefault(real(path) if len(paths) > 1 else path, path)
    return list(first_names.values())


def read_several(
    folders: Sequence[Path], kind: LabelKind | None, format: str | None, read: ReadOne
) -> FolderData:
    """A `format` holds for the folders that have it, and the others are read as they show."""
    missing: dict[Path, MissingFormatError] = {}

    def read_one(folder: Path, kind: LabelKind | None) -> FolderData:
        try:
            return read(folder, kind, format)
        except MissingFormatError as error:
            missing[folder] = error
            if not format or len(missing) == len(folders):
                raise
        return read(folder, kind, None)

    parts = [read_one(folder, kind) for folder in folders]
    if len(kinds := {part.kind for part in parts}) > 1:
        kind = next((row[0] for row in _READ_AS if kinds == set(row)), None)
        if kind is None:
            raise DataError(
                "; ".join(f"{part.root} gives {part.kind.value}" for part in parts)
                + ". One model can't learn these together. Train on each alone, or choose a "
                "--task that all of them suit, such as multilabel."
            )
        pairs = zip(folders, parts, strict=True)
        parts = [part if part.kind is kind else read_one(folder, kind) for folder, part in pairs]
    if parts[0].kind is not LabelKind.CONDITION:
        return merged(parts)
    for part in parts[1:]:
        refuse_unsaid_condition(part)
    return with_good_test_images(merged(parts))
