"""Works out which format a dataset folder is in, and reads it."""

import contextlib
import dataclasses
import itertools
import re
from pathlib import Path

from paddlekit.core.files import is_junk
from paddlekit.data.discovery.recognition import Files, find_formats
from paddlekit.data.folder_data import SPLIT_NAMES, FolderData, LabelKind
from paddlekit.data.formats.class_folders import read_classification
from paddlekit.data.formats.coco import from_coco
from paddlekit.data.formats.labelling_tools import FOR_EACH_IMAGE, NoTagsError, from_tool
from paddlekit.data.formats.masks import has_masks, read_segmentation
from paddlekit.data.formats.multi_hot import from_multi_hot, multi_hot_lists
from paddlekit.data.formats.tag_tables import from_tables, tag_tables
from paddlekit.data.formats.voc import from_voc
from paddlekit.data.formats.yolo import from_yolo
from paddlekit.data.rasterize import as_label_maps
from paddlekit.data.survey import Survey
from paddlekit.data.tags import as_classes, as_tags
from paddlekit.errors import DataError
from paddlekit.utils import checks, logging
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.names import FORMATS

_WITHOUT_TAGS = ("voc", "coco", "yolo")
_WHOLE_IMAGE = (None, LabelKind.CLASS, LabelKind.TAGS)
_PER_IMAGE = ("voc", "yolo", *FOR_EACH_IMAGE)


class MissingFormatError(DataError):
    """The folder is not in the format that was asked for."""


def read_folder(
    data_dir: PathLike, kind: LabelKind | None = None, format: str | None = None
) -> FolderData:
    """Unless a `kind` of labels is asked for, objects come first, then masks, then classes."""
    root, format = Path(data_dir), format and checks.one_of("format", format.lower(), FORMATS)
    if not root.is_dir():
        problem = "is a file" if root.exists() else "does not exist"
        raise DataError(f"{root} {problem}. Give the folder that holds the dataset.")
    entries = list(itertools.islice((e for e in root.iterdir() if not is_junk(e)), 2))
    if len(entries) == 1 and entries[0].is_dir() and entries[0].name.lower() not in SPLIT_NAMES:
        inside = entries[0].iterdir()
        if any(entry.is_dir() and not is_junk(entry) for entry in inside):
            return read_folder(entries[0], kind, format)  # as an archive unpacks
    found = _read(root, kind, format)
    if kind is LabelKind.TAGS:
        return as_tags(found)
    if kind is LabelKind.CLASS and found.kind is LabelKind.TAGS:
        return as_classes(found)
    if kind and found.kind is not kind:
        raise DataError(f"{root}, read as {found.layout}, does not give {kind.value}.")
    return found


def _read(root: Path, kind: LabelKind | None, format: str | None) -> FolderData:
    if format == "folders":
        return read_classification(root, use_lists=False)
    wants_masks = format == "masks" or (kind is LabelKind.LABEL_MAP and not format)
    if wants_masks and (found := read_segmentation(root, is_asked=True)):
        return found
    survey = Survey(root)
    if format in (None, "lists") and kind in _WHOLE_IMAGE and (lists := multi_hot_lists(survey)):
        return from_multi_hot(survey, lists)
    if format == "lists":
        return read_classification(root)
    if format == "table":
        if not (tables := tag_tables(survey, kind)):
            raise MissingFormatError(f"{root} has no CSV or TSV file that names its images.")
        return from_tables(survey, tables, kind)
    formats, faults = _candidates(survey, kind, format)
    # Without the faulty file, a split or all labels may be missing.
    if (
        faults
        and kind is not LabelKind.CLASS
        and (format or next(iter(formats), "")) not in _PER_IMAGE
    ):
        raise faults[0]
    if format and format in formats:
        return _as_format(survey, format, formats[format], kind)
    if format:
        others = f" It has {', '.join(formats)}." if formats else ""
        raise MissingFormatError(f"{root} has no annotations in the format {format}.{others}")
    if formats:
        first = next(iter(formats))
        _name_other_readings(survey, formats, kind)
        with contextlib.suppress(NoTagsError):  # images with shapes may lie in class folders
            return _as_format(survey, first, formats[first], kind)
    if kind is LabelKind.OBJECTS:
        raise DataError(
            f"{root} has no Pascal VOC or COCO annotations, nor YOLO's or a labelling tool's. "
            "Check the path."
        )
    if kind is LabelKind.TAGS and (tables := tag_tables(survey, kind)):
        return from_tables(survey, tables, kind)
    if kind in (None, LabelKind.TAGS) and (found := read_segmentation(root)):
        return found
    if kind is LabelKind.LABEL_MAP:
        raise DataError(
            f"{root} has no masks. Put them in a folder `masks`, under their images' names."
        )
    try:
        return read_classification(root)
    except DataError:
        if not (tables := tag_tables(survey, kind)):
            raise
    return from_tables(survey, tables, kind)


def _name_other_readings(survey: Survey, formats: dict[str, Files], kind: LabelKind | None) -> None:
    root, (first, *rest) = survey.root, formats
    if rest:
        logging.warning(
            f"{root} can be read as {first} or as {' or '.join(rest)}. Using {first}; "
            "--format decides."
        )
    if kind or survey.lists:
        return
    if has_masks(survey):
        logging.warning(f"{root} has masks too. Using its {first} objects; --task seg decides.")
    homes = {path.parent for path in formats[first] if path.parent.parent == root}
    homes = {home for home in homes if home.name.lower() not in SPLIT_NAMES}
    if len(homes) > 1 and homes <= {image.parent for image in survey.images}:
        logging.warning(
            f"{root} could also be class folders. Using its {first} labels; --format folders "
            "decides."
        )


def _candidates(
    survey: Survey, kind: LabelKind | None, format: str | None
) -> tuple[dict[str, Files], list[DataError]]:
    """List files that name annotations or class ids settle the format."""
    if format in (None, "voc") and kind is not LabelKind.CLASS and survey.lists_end_in(".xml"):
        return {"voc": {}}, []
    if not format and any(re.search(r"\.\w+[\"']?\s+\d+$", line) for line in survey.first_lines):
        return {}, []
    formats, faults = find_formats(survey)
    if kind is LabelKind.CLASS and not format:
        formats = {key: files for key, files in formats.items() if key not in _WITHOUT_TAGS}
    return formats, faults


def _as_format(survey: Survey, key: str, files: Files, kind: LabelKind | None) -> FolderData:
    if key == "voc":
        found = from_voc(survey, list(files))
    elif key == "coco":
        found = from_coco(survey, files)
    elif key == "yolo":
        found = from_yolo(survey, list(files))
    else:
        found = from_tool(survey, key, files, kind)
    if kind is LabelKind.LABEL_MAP and found.kind is LabelKind.OBJECTS:
        found = as_label_maps(found)
    return dataclasses.replace(found, format=key)
