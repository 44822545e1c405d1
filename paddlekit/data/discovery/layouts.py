"""Works out which format a dataset folder is in, and reads it."""

import functools
import itertools
import re
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery import accounting, archives
from paddlekit.data.discovery.headings import without_unused_heading
from paddlekit.data.discovery.ocr import refuse_ocr
from paddlekit.data.discovery.point_spellings import refuse_mistyped_points, with_one_point_spelling
from paddlekit.data.discovery.search import Search
from paddlekit.data.discovery.spellings import with_one_spelling
from paddlekit.data.evidence.unlabelled import refuse_unfinished
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats.registry import BY_NAME, FORMATS
from paddlekit.data.labels.folder_data import SPLIT_NAMES, FolderData, LabelKind, list_files
from paddlekit.data.labels.skeletons import without_keypoints
from paddlekit.data.labels.tags import as_classes, as_tags
from paddlekit.data.masks.colour_tables import TABLE_NAMES
from paddlekit.data.pairs.reading import read_with_pairs
from paddlekit.data.several.reading import folders_in, read_several
from paddlekit.errors import DataError
from paddlekit.io.files import is_junk, leads_up, refuse_loop
from paddlekit.runtime import checks, names

_NOTE = re.compile(r"(readme|licen[sc]e|citation).*|.*\.(md|pdf|html|docx?|py|ipynb|zip|db|ini)")


def read_folder(
    data: names.Folders,
    kind: LabelKind | None = None,
    format: str | None = None,
    context: ReadContext | None = None,
) -> FolderData:
    """Reads a folder or an archive, in the named `format` or else in the one that it shows.

    Unless a `kind` of labels is asked for, objects come first, then masks, then classes. Several
    folders are read as one.
    """
    format = format and checks.one_of("format", format.lower(), names.FORMATS)
    context = context or ReadContext()
    context.reasons.clear()
    read = functools.partial(_read_one, context)
    if len(folders := folders_in(data)) > 1:
        return with_one_point_spelling(read_several(folders, kind, format, read))
    return read(folders[0], kind, format)


def _read_one(
    context: ReadContext, data_dir: Path, kind: LabelKind | None, format: str | None
) -> FolderData:
    whole = Survey(_folder_of(data_dir, context.encoding), context)
    root, hidden = _innermost(whole.root, context), accounting.name_odd_entries(whole)
    survey = whole if root == whole.root else whole.below(root)
    try:
        found, evidence = read_with_pairs(Search(survey, FORMATS, kind, format))
    except DataError:
        refuse_ocr(whole, None)
        raise
    if not format:
        refuse_ocr(whole, found)
    chosen = BY_NAME[found.format]
    found = with_one_spelling(found, chosen.declares_classes)
    if not chosen.counts_by_ids:
        found = without_unused_heading(found)
    if found.format == "folders" and archives.is_archive(data_dir):
        archives.refuse_guessed_classes(data_dir, found)
    if chosen.lists_every_image and not format:
        refuse_unfinished(found)
    if kind is LabelKind.CLASS and found.kind is LabelKind.TAGS:
        found = as_classes(found)
    if kind and kind not in (LabelKind.TAGS, found.kind):
        raise DataError(f"{root}, read as {found.layout}, does not give {kind.value}.")
    accounting.account(whole, found, evidence, hidden)
    if context.wants_keypoints is False:
        found = without_keypoints(found)
    found = with_one_point_spelling(found)
    if not chosen.declares_classes:
        refuse_mistyped_points(found)
    return as_tags(found) if kind is LabelKind.TAGS else found


def _folder_of(path: Path, encoding: str | None) -> Path:
    refuse_loop(path)
    if archives.is_archive(path):
        return archives.unpacked(path, encoding)
    if not path.is_dir():
        problem = "is a file" if path.exists() else "does not exist"
        raise DataError(
            f"{path} {problem}. Give the folder that holds the dataset, or a zip or tar of it."
        )
    return path


def _innermost(root: Path, context: ReadContext) -> Path:
    """Returns the dataset's own folder, past those that an archive has wrapped it in."""
    while True:
        try:
            entries = [entry for entry in root.iterdir() if not is_junk(entry)]
            folders = (entry for entry in entries if entry.is_dir() and not leads_up(entry))
            inner, *others = [*itertools.islice(folders, 2)] or [root]
            if inner == root or others or inner.name.lower() in SPLIT_NAMES:
                return root
            if len(entries) == 1:
                is_wrapped = any(e.is_dir() and not is_junk(e) for e in inner.iterdir())
                is_wrapped = is_wrapped or (context.follows_lists and bool(list_files(inner)))
            else:  # a README beside it must not hide its lists
                are_notes = all(e == inner or _NOTE.fullmatch(e.name.lower()) for e in entries)
                is_wrapped = are_notes and _has_own_lists(inner, context)
        except OSError as error:
            raise DataError(f"Can't read {error.filename}: {error.strerror}.") from error
        if not is_wrapped:
            return root
        root = inner


def _has_own_lists(folder: Path, context: ReadContext) -> bool:
    held = {entry.name.lower() for entry in folder.iterdir()}
    lists = context.follows_lists and list_files(folder)
    return bool(lists or held & {"imagesets", "labels.txt", *TABLE_NAMES})
