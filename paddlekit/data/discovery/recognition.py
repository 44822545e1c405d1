"""Finds every annotation format in a folder, by the files' content, and has each one's reader."""

import contextlib
import dataclasses
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.data import problems
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import box_tables, cvat, dota, tag_tables, yolo
from paddlekit.data.formats.coco import from_coco, parse_coco
from paddlekit.data.formats.labelling_tools import FOR_ALL_IMAGES, FOR_EACH_IMAGE, from_tool
from paddlekit.data.formats.voc import from_voc
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.rasterize import as_label_maps
from paddlekit.errors import DataError
from paddlekit.io.text.encodings import parse_json, read_json, read_text
from paddlekit.io.text.markup import read_xml
from paddlekit.runtime import checks, logging

Files = dict[Path, Any]  # with the content of a file for all images


class ParsedLabels(NamedTuple):
    found: FolderData
    files: Collection[Path] = ()  # the label files that its reader was given
    passed_over: Collection[Path] = ()  # those of other formats


class Reader(NamedTuple):
    read: Callable[[Survey, Files, LabelKind | None], FolderData]
    is_per_image: bool
    has_tags: bool = False  # classes of whole images, beside objects


def _tool(key: str) -> Reader:
    return Reader(
        lambda survey, files, kind: from_tool(survey, key, files, kind), key in FOR_EACH_IMAGE, True
    )


READERS = {  # the preferred first
    "voc": Reader(lambda survey, files, _: from_voc(survey, list(files)), True),
    "coco": Reader(lambda survey, files, _: from_coco(survey, files), False),
    "yolo": Reader(lambda survey, files, _: yolo.from_yolo(survey, list(files)), True),
    "dota": Reader(lambda survey, files, _: dota.from_dota(survey, list(files)), True),
    **{key: _tool(key) for key in (*FOR_EACH_IMAGE, *FOR_ALL_IMAGES)},
}
PER_IMAGE = tuple(key for key, reader in READERS.items() if reader.is_per_image)

_DEPTH = 3  # of a file for all images
_OTHER_COCO_FILES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_EXPORT_NAME = re.compile("coco|via_|project-|export")
_SAMPLED = 20


def read_as(
    survey: Survey, key: str, formats: dict[str, Files], kind: LabelKind | None
) -> ParsedLabels:
    given = set(formats[key])
    others = [path for files in formats.values() for path in files if path not in given]
    found = _as_kind(READERS[key].read(survey, formats[key], kind), kind)
    return ParsedLabels(dataclasses.replace(found, format=key), given, others)


def _as_kind(found: FolderData, kind: LabelKind | None) -> FolderData:
    is_painted = kind is LabelKind.LABEL_MAP and found.kind is LabelKind.OBJECTS
    return as_label_maps(found) if is_painted else found


def read_tables(survey: Survey, kind: LabelKind | None) -> ParsedLabels | None:
    """Those of boxes, or else those of classes. None if there are none for this kind of labels."""
    is_whole_image = kind in (LabelKind.CLASS, LabelKind.TAGS)
    if not is_whole_image and (boxes := box_tables.find_box_tables(survey)):
        if kind is None and (others := tag_tables.other_class_tables(survey, boxes)):
            logging.warning(
                f"{survey.root} has classes too, in {checks.first_few(others)}. Using the boxes in "
                f"{checks.first_few(boxes)}; --task cls or --task multilabel decides."
            )
        found = _as_kind(box_tables.from_box_tables(survey, boxes), kind)
        return ParsedLabels(dataclasses.replace(found, format="table"), boxes)
    if (is_whole_image or kind is None) and (tables := tag_tables.tag_tables(survey, kind)):
        return ParsedLabels(tag_tables.from_tables(survey, tables, kind), {t.path for t in tables})
    return None


def find_formats(
    survey: Survey, kind: LabelKind | None = None, format: str | None = None
) -> tuple[dict[str, Files], list[DataError]]:
    """Each format's files, the preferred first; and the faults in files that may be another's."""
    found: dict[str, Files] = {}
    faults: list[DataError] = []
    xml_files, json_files = survey.files(".xml"), survey.files(".json")
    own = [p for p in json_files if survey.images_named(p.stem) or _names_image(survey, p)]
    common = [path for path in xml_files if not survey.images_named(path.stem)]
    has_voc, is_own = len(common) < len(xml_files), set(own)
    common = [path for path in common if not has_voc or "annotations" in path.stem.lower()]
    if key := _tool_of(own, faults):
        found[key] = {path: None if key in FOR_EACH_IMAGE else read_json(path) for path in own}
    elif len(own) <= _SAMPLED:  # an image may happen to be called train.jpg
        is_own.clear()
    without_image = []
    for path in [*common, *(path for path in json_files if path not in is_own)]:
        name = path.relative_to(survey.root)
        if len(name.parts) > _DEPTH or path.name.startswith(_OTHER_COCO_FILES):
            continue
        try:
            key, content = _kind_of(path)
        except DataError as error:
            is_split = path.suffix.lower() == ".json" and split_of(survey.root, path, True)
            if is_split or "annotation" in name.as_posix().lower():
                faults.append(error)
            elif _EXPORT_NAME.search(name.as_posix().lower()):
                problems.notice("Not using files that can't be parsed", [path])
            continue  # else some other program's file
        if key == "labelme" and not content.get("imageData"):
            without_image.append(path)
        elif key:
            found.setdefault(key, {})[path] = None if key in FOR_EACH_IMAGE else content
    problems.notice(
        "Not using LabelMe files with no image of their name",
        without_image,
        "Put the images beside them. For drafts, run `paddlekit label` again.",
    )
    if has_voc:
        found["voc"] = dict.fromkeys(p for p in xml_files if p not in found.get("cvat", ()))
    if texts := dota.label_files(survey):
        found["dota"] = dict.fromkeys(texts)
    if texts := yolo.label_files(survey):
        found["yolo"] = dict.fromkeys(texts)
    needs_tags = kind is LabelKind.CLASS and not format
    usable = (key for key, reader in READERS.items() if reader.has_tags or not needs_tags)
    return {key: found[key] for key in usable if key in found}, faults


def _names_image(survey: Survey, path: Path) -> bool:
    return any(image.name == path.stem for image in survey.images_named(Path(path.stem).stem))


def _tool_of(files: list[Path], faults: list[DataError]) -> str | None:
    """Other programs keep JSON under the images' names too, such as Google Photos."""
    tools = {**FOR_EACH_IMAGE, "createml": FOR_ALL_IMAGES["createml"]}  # as labelImg writes it
    for path in files[:_SAMPLED]:
        try:
            content = read_json(path)
        except DataError as error:
            with contextlib.suppress(DataError):
                faults += [error] * bool(re.search('"(shapes|labels|outputs)"', read_text(path)))
            continue
        if key := next((key for key, tool in tools.items() if tool.owns(content)), None):
            faults.clear()  # its reader names them
            return key
    return None


def _kind_of(path: Path) -> tuple[str | None, Any]:
    if path.suffix.lower() == ".xml":
        root = read_xml(path, cvat.MAX_BYTES)
        return ("cvat", root) if cvat.is_cvat(root) else (None, None)
    text = read_text(path)
    if '"categories"' in text and (coco := parse_coco(text, path)):
        return "coco", coco
    content = parse_json(text, path)
    for key in ("labelstudio", "via", "createml"):
        if FOR_ALL_IMAGES[key].owns(content):
            return key, content
    return ("labelme", content) if FOR_EACH_IMAGE["labelme"].owns(content) else (None, None)
