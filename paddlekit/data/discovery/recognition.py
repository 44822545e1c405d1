"""Finds every annotation format in a folder, by the files' content."""

import contextlib
import re
from pathlib import Path
from typing import Any

from paddlekit.data import problems
from paddlekit.data.formats import cvat, yolo
from paddlekit.data.formats.coco import parse_coco
from paddlekit.data.formats.labelling_tools import FOR_ALL_IMAGES, FOR_EACH_IMAGE
from paddlekit.data.pairing import split_of
from paddlekit.data.survey import Survey
from paddlekit.errors import DataError
from paddlekit.utils.markup import read_xml
from paddlekit.utils.text import parse_json, read_json, read_text

Files = dict[Path, Any]  # with the content of a file for all images

_PREFERENCE = ("voc", "coco", "yolo", *FOR_EACH_IMAGE, *FOR_ALL_IMAGES)
_DEPTH = 3  # of a file for all images
_OTHER_COCO_FILES = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
_EXPORT_NAME = re.compile("coco|via_|project-|export")
_SAMPLED = 20


def find_formats(survey: Survey) -> tuple[dict[str, Files], list[DataError]]:
    """Each format's files, the preferred first; and the faults in files that may be another's."""
    found: dict[str, Files] = {}
    faults: list[DataError] = []
    xml_files, json_files = survey.files(".xml"), survey.files(".json")
    own = [p for p in json_files if survey.images_named(p.stem) or _names_image(survey, p)]
    common = [path for path in xml_files if not survey.images_named(path.stem)]
    has_voc, is_own = len(common) < len(xml_files), set(own)
    common = [path for path in common if not has_voc or "annotations" in path.stem.lower()]
    if key := _tool_of(own, faults):
        found[key] = dict.fromkeys(own)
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
        if key:
            found.setdefault(key, {})[path] = content
    if has_voc:
        found["voc"] = dict.fromkeys(p for p in xml_files if p not in found.get("cvat", ()))
    if texts := yolo.label_files(survey):
        found["yolo"] = dict.fromkeys(texts)
    return {key: found[key] for key in _PREFERENCE if key in found}, faults


def _names_image(survey: Survey, path: Path) -> bool:
    return any(image.name == path.stem for image in survey.images_named(Path(path.stem).stem))


def _tool_of(files: list[Path], faults: list[DataError]) -> str | None:
    """Other programs keep JSON under the images' names too, such as Google Photos."""
    for path in files[:_SAMPLED]:
        try:
            content = read_json(path)
        except DataError as error:
            with contextlib.suppress(DataError):
                faults += [error] * bool(re.search('"(shapes|labels|outputs)"', read_text(path)))
            continue
        if key := next((key for key, tool in FOR_EACH_IMAGE.items() if tool.owns(content)), None):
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
    for key in ("labelstudio", "via"):
        if FOR_ALL_IMAGES[key].owns(content):
            return key, content
    return ("labelme" if FOR_EACH_IMAGE["labelme"].owns(content) else None), None
