"""Works out which format a dataset folder is in, and reads it."""

import contextlib
import itertools
import re
from pathlib import Path

from paddlekit.data import problems
from paddlekit.data.discovery import accounting, archives, doubts
from paddlekit.data.discovery.classes import read_classes, with_likely_cause
from paddlekit.data.discovery.headings import without_unused_heading
from paddlekit.data.discovery.label_files import Holds, find_label_files, refuse_unclear_encoding
from paddlekit.data.discovery.recognition import (
    PER_IMAGE,
    Files,
    ParsedLabels,
    find_formats,
    read_as,
    read_tables,
)
from paddlekit.data.discovery.spellings import with_one_spelling
from paddlekit.data.evidence.unlabelled import refuse_unfinished
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import good_parts, yolo
from paddlekit.data.formats.class_folders import find_class_folders, from_class_folders, from_lists
from paddlekit.data.formats.labelling_tools import NoTagsError
from paddlekit.data.formats.masks import read_segmentation
from paddlekit.data.formats.multi_hot import from_multi_hot, multi_hot_lists
from paddlekit.data.labels.folder_data import SPLIT_NAMES, FolderData, LabelKind, list_files
from paddlekit.data.labels.tags import as_classes, as_tags
from paddlekit.data.masks.colour_tables import TABLE_NAMES
from paddlekit.data.masks.mask_pairs import find_masks
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.files import is_junk, leads_up, refuse_loop
from paddlekit.io.text.encodings import numbered_lines, one_dataset
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import FORMATS

_WHOLE_IMAGE = (None, LabelKind.CLASS, LabelKind.TAGS)
_NOTE = re.compile(r"(readme|licen[sc]e|citation).*|.*\.(md|pdf|html|docx?|py|ipynb|zip|db|ini)")
_CLASS_ID = re.compile(r"\.\w+[\"']?\s+\d+$")


class MissingFormatError(DataError):
    """The folder is not in the format that was asked for."""


def read_folder(
    data_dir: PathLike, kind: LabelKind | None = None, format: str | None = None
) -> FolderData:
    """Unless a `kind` of labels is asked for, objects come first, then masks, then classes."""
    format = format and checks.one_of("format", format.lower(), FORMATS)
    whole = Survey(_folder_of(Path(data_dir)))
    root = _innermost(whole.root)
    with one_dataset(), problems.reasons_given() as reasons:
        hidden = accounting.name_odd_entries(whole)
        reading = _read(whole if root == whole.root else whole.below(root), kind, format)
        found = without_unused_heading(with_one_spelling(reading.found))
        reading = reading._replace(found=found)
        if found.format == "folders" and archives.is_archive(Path(data_dir)):
            archives.refuse_guessed_classes(Path(data_dir), found.labels)
        if not format:
            refuse_unfinished(found)
        if kind is LabelKind.CLASS and found.kind is LabelKind.TAGS:
            reading = reading._replace(found=(found := as_classes(found)))
        if kind and kind not in (LabelKind.TAGS, found.kind):
            raise DataError(f"{root}, read as {found.layout}, does not give {kind.value}.")
        problems.report_unused(accounting.account(whole, reading, hidden, reasons))
    return as_tags(found) if kind is LabelKind.TAGS else found


def _folder_of(path: Path) -> Path:
    refuse_loop(path)
    if archives.is_archive(path):
        return archives.unpacked(path)
    if not path.is_dir():
        problem = "is a file" if path.exists() else "does not exist"
        raise DataError(
            f"{path} {problem}. Give the folder that holds the dataset, or a zip or tar of it."
        )
    return path


def _innermost(root: Path) -> Path:
    """Past the folders that an archive wraps a dataset in."""
    while True:
        try:
            entries = [entry for entry in root.iterdir() if not is_junk(entry)]
            folders = (entry for entry in entries if entry.is_dir() and not leads_up(entry))
            inner, *others = [*itertools.islice(folders, 2)] or [root]
            if inner == root or others or inner.name.lower() in SPLIT_NAMES:
                return root
            if len(entries) == 1:
                is_wrapped = any(e.is_dir() and not is_junk(e) for e in inner.iterdir())
                is_wrapped = is_wrapped or bool(list_files(inner))
            else:  # a README beside it must not hide its lists
                are_notes = all(e == inner or _NOTE.fullmatch(e.name.lower()) for e in entries)
                is_wrapped = are_notes and _has_own_lists(inner)
        except OSError as error:
            raise DataError(f"Can't read {error.filename}: {error.strerror}.") from error
        if not is_wrapped:
            return root
        root = inner


def _has_own_lists(folder: Path) -> bool:
    names = {entry.name.lower() for entry in folder.iterdir()}
    return bool(list_files(folder) or names & {"imagesets", "labels.txt", *TABLE_NAMES})


def _read(survey: Survey, kind: LabelKind | None, format: str | None) -> ParsedLabels:
    root = survey.root
    if kind is LabelKind.CONDITION or (not (kind or format) and _is_of_good_parts(survey)):
        return _read_good_parts(survey, format)
    if format in ("folders", "subfolders"):
        folders = find_class_folders(root)
        inner = folders.innermost(is_asked=format == "subfolders")
        if inner and format == "subfolders":
            folders = inner
        elif inner:
            advice = f"--format subfolders takes the {len(inner.names)} innermost."
            problems.note(
                f"Taking the {len(folders.names)} outer folders as classes", [root], advice
            )
        return ParsedLabels(from_class_folders(folders, survey, use_lists=False))
    wants_masks = format == "masks" or (kind is LabelKind.LABEL_MAP and not format)
    if wants_masks and (found := _read_masks(survey, is_asked=True)):
        return found
    if format in (None, "lists") and kind in _WHOLE_IMAGE and (lists := multi_hot_lists(survey)):
        return ParsedLabels(from_multi_hot(survey, lists), lists)
    has_class_ids = any(map(_CLASS_ID.search, survey.first_lines))
    if format == "lists":
        return (
            ParsedLabels(from_lists(survey, True)) if survey.lists else read_classes(survey, kind)
        )
    if format == "table":
        if found := read_tables(survey, kind):
            return found
        raise MissingFormatError(f"{root} has no CSV file or spreadsheet that names its images.")
    if (format or not has_class_ids) and (found := _read_annotations(survey, kind, format)):
        return found
    wants_table = kind not in (None, LabelKind.CLASS) and not has_class_ids
    if wants_table and (found := read_tables(survey, kind)):
        return found
    may_have_masks = kind in (None, LabelKind.TAGS) and not has_class_ids
    if may_have_masks and (found := _read_masks(survey, is_asked=False)):
        return found
    if kind not in _WHOLE_IMAGE:
        raise DataError(with_likely_cause(survey, _lacking(survey, kind)))
    lines = (line for path in survey.lists.values() for _, line in numbered_lines(path))
    if any(map(_CLASS_ID.search, lines)):
        return ParsedLabels(from_lists(survey))
    return read_classes(survey, kind)


def _is_of_good_parts(survey: Survey) -> bool:
    """Label files beside them would make those images another task's."""
    is_laid_out = good_parts.has_only_good_training_images(survey)
    return is_laid_out and not survey.lists and not find_formats(survey)[0]


def _read_good_parts(survey: Survey, format: str | None) -> ParsedLabels:
    """By the folders' names, unless none is called good and label files say which images are."""
    has_files = format != "folders" and (format or survey.lists or find_formats(survey)[0])
    if not has_files or (not format and good_parts.has_good_folders(survey)):
        return ParsedLabels(good_parts.from_good_parts(survey, {}))
    labelled = _read(survey, LabelKind.TAGS, format)
    stated = good_parts.stated_defects(labelled.found)
    return labelled._replace(found=good_parts.from_good_parts(survey, stated))


def _read_masks(survey: Survey, is_asked: bool) -> ParsedLabels | None:
    found = read_segmentation(survey, is_asked)
    return ParsedLabels(found, {mask.path for _, mask in found.entries}) if found else None


def _lacking(survey: Survey, kind: LabelKind | None) -> DataError:
    if kind is LabelKind.OBJECTS and (fault := yolo.unpaired_rows(survey)):
        return fault
    refuse_unclear_encoding(files := find_label_files(survey), Holds.SHAPES)
    unread = [file.path for file in files if file.holds is Holds.SHAPES]
    seen = f" These are in no format that is read: {checks.first_few(unread)}." if unread else ""
    if kind is LabelKind.OBJECTS:
        return DataError(
            f"{survey.root} has no Pascal VOC or COCO annotations, nor YOLO's or a labelling "
            f"tool's. Check the path.{seen}"
        )
    return DataError(
        f"{survey.root} has no masks. Put them in a folder `masks`, under their images' "
        f"names.{seen}"
    )


def _read_annotations(
    survey: Survey, kind: LabelKind | None, format: str | None
) -> ParsedLabels | None:
    """None if no format is asked for, and none is there that gives this kind of labels."""
    if format in (None, "voc") and kind is not LabelKind.CLASS and survey.lists_end_in(".xml"):
        return read_as(survey, "voc", {"voc": {}}, kind)  # the lists name the files
    formats, faults = find_formats(survey, kind, format)
    chosen = format or next(iter(formats), None)
    # Without the faulty file, a split or all labels may be missing.
    if faults and kind is not LabelKind.CLASS and chosen not in PER_IMAGE:
        raise faults[0]
    if chosen is None:
        return None
    if chosen not in formats:
        others = f" It has {', '.join(formats)}." if formats else ""
        lack = f"{survey.root} has no annotations in the format {format}.{others}"
        raise MissingFormatError(with_likely_cause(survey, lack))
    if format:
        return read_as(survey, format, formats, kind)
    _name_other_readings(survey, formats, kind)
    with contextlib.suppress(NoTagsError):  # images with shapes may lie in class folders
        return read_as(survey, chosen, formats, kind)
    return None


def _may_be_class_folders(survey: Survey) -> bool:
    if len({image.parent.name for image in survey.images} - SPLIT_NAMES.keys()) < 2:
        return False
    try:
        folders = find_class_folders(survey.root)
    except DataError:
        return False
    is_direct = any(paths[0].parent == folder for folder, paths in folders.images.items())
    return len(folders.names) > 1 and is_direct and not doubts.of_names(folders)


def _name_other_readings(survey: Survey, formats: dict[str, Files], kind: LabelKind | None) -> None:
    root, (first, *rest) = survey.root, formats
    files = formats[first]
    are_few = first in PER_IMAGE and 4 * len(files) <= len(survey.images)
    if are_few and (rest or (not kind and _may_be_class_folders(survey))):
        other = rest[0] if rest else "folders"
        raise DataError(
            f"Few of the {len(survey.images)} images in {root} have a {first} file, such as "
            f"{checks.first_few(files, 2)}, and it can be read as {other} too. --format {first} or "
            f"--format {other} decides."
        )
    if rest:
        logging.warning(
            f"{root} can be read as {first} or as {' or '.join(rest)}. Using {first}; "
            f"--format decides. The {first} files are {checks.first_few(files, 2)}."
        )
    if kind or survey.lists:
        return
    with contextlib.suppress(DataError):
        if masks := find_masks(root, survey.images, False):
            logging.warning(
                f"{root} has masks too, such as {masks.pairs[0][1]}. Using its {first} objects; "
                "--task seg decides."
            )
            return
    if _may_be_class_folders(survey):
        logging.warning(
            f"{root} could also be class folders. Using its {first} labels, in "
            f"{checks.first_few(files, 2)}; --format folders decides."
        )
