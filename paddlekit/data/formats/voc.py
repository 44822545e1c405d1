"""Pascal VOC: an XML file for each image."""

import contextlib
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.search import Evidence, Format, Search
from paddlekit.data.evidence.placing import Written, annotate_all
from paddlekit.data.files.pairing import split_pairs
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import shapes
from paddlekit.data.formats.writing import Item, Writer, write_pairs
from paddlekit.data.labels.annotations import (
    Object,
    Repairs,
    Size,
    check_classes,
    finite_numbers,
    names_of,
)
from paddlekit.data.labels.folder_data import (
    Entry,
    FolderData,
    LabelKind,
    listed_labels,
    with_boxes,
)
from paddlekit.data.tabular.lists import clean_label
from paddlekit.errors import DataError
from paddlekit.io.text.markup import read_xml
from paddlekit.runtime import logging

MAX_XML_BYTES = 64 << 20

_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}
_POINT_TAGS = {"keypoints", "keypoint", "landmarks", "landmark", "lm"}
_CORNER_NAMES = ("0123", "1234", ("_left_top", "_right_top", "_right_bottom", "_left_bottom"))


class VocFile(NamedTuple):
    image_name: str
    size: Size | None
    objects: list[Object]
    has_keypoints: bool = False


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _children(element: ElementTree.Element, tag: str) -> list[ElementTree.Element]:
    return [child for child in element if _tag(child) == tag]


def _text(element: ElementTree.Element, *tags: str) -> str:
    for tag in tags:
        if not (found := _children(element, tag)):
            return ""
        element = found[0]
    return (element.text or "").strip()


def _rotated(element: ElementTree.Element, name: str) -> Object | None:
    """roLabelImg's centre, size and angle, or the four corners that aerial datasets list."""
    for shape in (child for child in element if _tag(child) in ("robndbox", "polygon", "bndbox")):
        given = {_tag(child): child.text or "" for child in shape}
        if "cx" in given:
            x, y, w, h, angle = (float(given.get(k, "")) for k in ("cx", "cy", "w", "h", "angle"))
            if not abs(angle) <= 2 * math.pi + 0.01:
                raise ValueError(f"its <angle> must be in radians, and is {angle:g}")
            box = x - w / 2, y - h / 2, x + w / 2, y + h / 2
            return shapes.box_turned_in_place(name, box, math.degrees(angle))
        for names in _CORNER_NAMES:
            tags = [axis + corner for corner in names for axis in "xy"]
            if given.keys() >= set(tags) and "x5" not in given:
                return shapes.polygon(name, [float(given[tag]) for tag in tags])
    return None


def _shape(element: ElementTree.Element, name: str, place: str) -> Object:
    corners = [_text(element, "bndbox", tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
    if not any(corners) and (rotated := _rotated(element, name)):
        return rotated
    box = finite_numbers(corners, "<bndbox>'s xmin, ymin, xmax and ymax", place)
    for attribute in (one for group in _children(element, "attributes") for one in group):
        is_rotation = _text(attribute, "name").lower() == "rotation"
        if is_rotation and (degrees := shapes.stated_rotation(_text(attribute, "value"))):
            return shapes.box_turned_in_place(name, box, degrees)
    return Object(name, tuple(box))


def parse_xml(context: ReadContext, path: Path) -> VocFile:
    root = read_xml(path, MAX_XML_BYTES, context.encoding)
    found = _children(root, "object")
    if _tag(root) != "annotation" or len(found) < sum(_tag(e) == "object" for e in root.iter()):
        raise DataError(f"{path} is not Pascal VOC: <object> must stand directly in <annotation>.")
    size = None
    with contextlib.suppress(ValueError, OverflowError):
        size = shapes.stated_size(_text(root, "size", "width"), _text(root, "size", "height"))
    objects = []
    for number, element in enumerate(found, 1):
        place, name = f"{path}, object {number}", clean_label(_text(element, "name"))
        difficult = _text(element, "difficult").lower()
        if not name or difficult not in _FLAGS or len(_children(element, "bndbox")) > 1:
            raise DataError(f"{place} needs a <name>, one <bndbox>, and <difficult> as 0 or 1.")
        try:
            objects.append(_shape(element, name, place)._replace(difficult=_FLAGS[difficult]))
        except DataError:
            raise
        except ValueError as error:
            raise DataError(f"{place} has a wrong rotated box: {error}. Repair it.") from error
    has_keypoints = any(_tag(child) in _POINT_TAGS for element in found for child in element)
    return VocFile(_text(root, "filename"), size, objects, has_keypoints)


def voc_xml(
    image_name: str, size: tuple[int, int], objects: Sequence[Object], credit: str = ""
) -> bytes:
    def add(parent: ElementTree.Element, **fields: object) -> None:
        for tag, value in fields.items():
            ElementTree.SubElement(parent, tag).text = str(value)

    root = ElementTree.Element("annotation")
    add(root, filename=image_name)
    if credit:
        add(ElementTree.SubElement(root, "source"), annotation=credit)
    add(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for item in objects:
        element, (x1, y1, x2, y2) = ElementTree.SubElement(root, "object"), item.box
        add(element, name=item.name, difficult=int(item.difficult))
        corners = {"xmin": x1, "ymin": y1, "xmax": x2 - 1, "ymax": y2 - 1}
        add(
            ElementTree.SubElement(element, "bndbox"),
            **{k: f"{v:.10g}" for k, v in corners.items()},
        )
    ElementTree.indent(root)
    return ElementTree.tostring(root, "utf-8")


def read_annotations(
    context: ReadContext,
    pairs: Sequence[tuple[Path, Path]],
    labels: Sequence[str] | None,
    by_stem: bool = False,
    last_pixel: bool = True,
) -> list[Entry]:
    """Read (image, XML) pairs. With `by_stem`, say where an XML names another image.

    With `last_pixel`, as the format has it, xmax and ymax name the last pixel inside a box.
    """
    written, repairs, with_points = [], Repairs(), []
    for image, xml in logging.with_progress(pairs, "Reading labels"):
        with context.reading(xml):
            content = parse_xml(context, xml)
            if labels is not None:
                check_classes(names_of(content.objects), labels, xml, context.unlisted)
            named = Path(content.image_name.replace("\\", "/"))
            if by_stem and named.name and image.stem not in (named.stem, named.name):
                repairs.note(
                    "These name another image, but belong to the one with their own name", xml
                )
            if content.has_keypoints:
                with_points.append(xml)
            written.append(Written(image, content.size, content.objects, xml, xml))
    repairs.report(context)
    context.note(shapes.ONLY_BOXES, with_points)
    annotated = annotate_all(context, written, last_pixel=last_pixel)
    return [(one.image, found) for one, found in annotated]


def _from_voc(survey: Survey, files: list[Path]) -> FolderData:
    root, is_listed = survey.root, survey.lists_end_in(".xml")
    if is_listed:
        pairs = survey.listed_pairs()
    else:
        paired = survey.pair(files, "XML")
        survey.context.notice(
            "Not using images without an XML file",
            survey.others_beside(image for image, _ in paired),
            "To train on one as background, give it an XML file with no objects.",
        )
        pairs = split_pairs(survey.context, root, "Main", survey.lists, paired)
    labels = listed_labels(survey.context, root)
    # All splits are read at once, so that they agree on whether the images were resized.
    every = list(dict.fromkeys(pair for part in pairs.values() for pair in part))
    read = {
        (e[0], e[1].source): e
        for e in read_annotations(survey.context, every, labels, not is_listed)
    }
    splits = {split: [read[p] for p in part if p in read] for split, part in pairs.items()}
    if labels is None:
        entries = splits.get("train") or [entry for part in splits.values() for entry in part]
        labels = sorted({item.name for _, annotation in entries for item in annotation.objects})
    return with_boxes(
        survey.context, root, "VOC with PaddleX list files" if is_listed else "VOC", labels, splits
    )


def voc_file(found: FolderData, item: Item, losses: Repairs) -> bytes:
    objects = []
    for one in item.target.objects:
        if min(np.subtract(one.box[2:], one.box[:2])) <= 1:
            losses.note("VOC can't hold boxes of one pixel, so those are left out", item.image)
            continue
        if one.segmentation:
            losses.note("VOC holds no masks, so only boxes are written", item.image)
        if one.crowd:
            losses.note("VOC has no crowds, so those are marked difficult", item.image)
        objects.append(one._replace(difficult=one.difficult or one.crowd))
    return voc_xml(str(item.name), item.target.size, objects, item.credit)


def write_voc(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    write_pairs(items, folder, found.labels, ".xml", lambda item: voc_file(found, item, losses))


class Voc(Format):
    name = "voc"
    writer = Writer(
        (LabelKind.OBJECTS,), write_voc, beside=(".xml", voc_file), holds_outlines=False
    )
    has_shapes = is_per_image = lists_name_label_files = True

    def evidence(self, search: Search) -> Evidence | None:
        survey, files = search.survey, search.survey.files(".xml")
        if not any(survey.images_named(path.stem) for path in files):
            return None
        files = [path for path in files if not search.documents.is_claimed(path)]
        return Evidence(lambda: _from_voc(survey, files), files)


class ListedVoc(Format):
    """PaddleX's lists name each XML file, so no other format needs to be looked for."""

    name = "voc"

    def evidence(self, search: Search) -> Evidence | None:
        is_listed = search.kind is not LabelKind.CLASS and search.survey.lists_end_in(".xml")
        return Evidence(lambda: _from_voc(search.survey, [])) if is_listed else None
