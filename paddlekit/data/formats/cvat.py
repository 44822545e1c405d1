"""CVAT for images 1.1: one XML file for a task or a project."""

from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.documents import Document
from paddlekit.data.formats import cvat_skeletons, shapes
from paddlekit.data.formats.labelling_tools import ExportTool, Locate
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.formats.writing import (
    SHAPES_AND_TAGS,
    Item,
    Shape,
    Writer,
    lines,
    names_with,
    put,
    shapes_of,
    tags_of,
)
from paddlekit.data.labels.annotations import Object, Repairs
from paddlekit.data.labels.folder_data import SPLIT_NAMES, FolderData
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.io.imaging.rasters import MAX_PIXELS
from paddlekit.structures.skeleton import Skeleton


def _shape(element: Element, drawing: Drawing) -> Object | None:
    name, degrees = element.attrib["label"], float(element.get("rotation", 0))

    def numbers(*keys: str) -> list[float]:
        return [float(element.attrib[key]) for key in keys]

    if element.tag == "box":
        x1, y1, x2, y2 = box = numbers("xtl", "ytl", "xbr", "ybr")
        return shapes.turned_box(name, box, [(x1 + x2) / 2, (y1 + y2) / 2], degrees)
    if element.tag == "polygon":
        points = element.attrib["points"].split(";")
        return shapes.polygon(name, [point.split(",") for point in points])
    if element.tag == "ellipse":
        return shapes.ellipse(name, numbers("cx", "cy"), numbers("rx", "ry"), degrees)
    if element.tag != "mask":
        return None
    left, top, width, height = map(int, numbers("left", "top", "width", "height"))
    lengths = [int(length) for length in element.attrib["rle"].split(",")]
    if min(lengths) < 0 or not sum(lengths) == width * height <= MAX_PIXELS:
        raise ValueError(f"a mask's runs don't add up to {width}x{height} pixels")
    pixels = np.repeat(np.arange(len(lengths)) % 2 == 1, lengths).reshape(height, width)
    size = drawing.size or size_and_orientation(drawing.image)[0]
    return shapes.bitmap(name, left, top, pixels, size)


def _add_shapes(record: Element, found: FolderData, drawn: list[Shape], source: str) -> None:
    """CVAT paints by z_order, and joins the parts of an object by group_id."""
    for number, shape in enumerate(drawn, 1):
        common = {"label": shape.name, "source": source, "occluded": "0", "z_order": str(number)}
        if len(shape.rings) > 1 or shape.keypoints:
            common["group_id"] = str(number)
        if shape.keypoints:
            cvat_skeletons.add_skeleton(record, shape, found.skeletons[shape.name], common)
        if shape.has_own_box and not shape.rings:
            sides = zip(("xtl", "ytl", "xbr", "ybr"), shape.box, strict=True)
            SubElement(record, "box", common | {key: f"{value:.10g}" for key, value in sides})
        for ring in shape.rings:
            points = ";".join(f"{x:.10g},{y:.10g}" for x, y in ring.tolist())
            SubElement(record, "polygon", common, points=points)


def write_cvat(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    # This refuses the control characters that XML can't hold.
    lines([*found.labels, *Skeleton.joined(found.skeletons.values()).names])
    root, drawn = Element("annotations"), [shapes_of(found, item, losses) for item in items]
    SubElement(root, "version").text = "1.1"
    listed = SubElement(SubElement(SubElement(root, "meta"), "task"), "labels")
    for name in names_with((shape for own in drawn for shape in own), found.labels):
        SubElement(label := SubElement(listed, "label"), "name").text = name
        SubElement(label, "attributes")
        if name in found.skeletons:
            cvat_skeletons.declare_skeleton(listed, label, name, found.skeletons[name])
    for number, (item, own) in enumerate(zip(items, drawn, strict=True)):
        put(folder / "images" / item.name, item.image)
        width, height = map(str, size_and_orientation(item.image)[0])
        facts = {"id": str(number), "name": str(item.name), "width": width, "height": height}
        record = SubElement(root, "image", facts | ({"subset": item.split} if item.split else {}))
        source = "auto" if item.drafted_by else "manual"
        _add_shapes(record, found, own, source)
        for tag in tags_of(found, item):
            SubElement(record, "tag", label=tag, source=source)
        if any(shape.difficult for shape in own):
            losses.note("CVAT can't mark objects as difficult", item.image)
    ElementTree.indent(root)
    put(folder / "annotations.xml", ElementTree.tostring(root, "utf-8", xml_declaration=True))


class Cvat(ExportTool[Element]):
    name, title = "cvat", "CVAT"
    writer = Writer(
        SHAPES_AND_TAGS, write_cvat, "annotations.xml", skeleton_fields=["names", "edges"]
    )
    declares_classes = lists_every_image = True

    def claim(self, document: Document) -> Element | None:
        if (root := document.xml) is None or root.tag != "annotations":
            return None
        return root if any(child.tag in ("image", "track", "meta") for child in root) else None

    def declared_labels(self, root: Element) -> list[str]:
        named = root.findall("meta/*/labels/label")
        classes = (label for label in named if not label.findtext("parent"))  # no skeleton's points
        return [shapes.class_name(label.findtext("name")) for label in classes]

    def declared_skeletons(self, root: Element) -> dict[str, Skeleton]:
        return cvat_skeletons.declared_skeletons(root)

    def drawings(
        self, context: ReadContext, root: Element, source: Path, locate: Locate
    ) -> list[Drawing]:
        if root.find("track") is not None:
            raise DataError(f"{source} holds a video's tracks. Export it as 'CVAT for images'.")
        drawings = []
        for record in root.findall("image"):
            name = record.attrib["name"]
            # A video's frames are named without a suffix.
            if (image := locate(name, f"{name}.png", f"{name}.jpg")) is None:
                continue
            size = shapes.stated_size(record.get("width"), record.get("height"))
            split = SPLIT_NAMES.get(record.get("subset", "").lower())
            drawings.append(drawing := Drawing(image, source, size, split=split))
            layers = sorted(record, key=lambda element: int(element.get("z_order", 0)))
            for number, element in enumerate(layers):
                if element.tag == "tag":
                    drawing.tags.append(shapes.class_name(element.attrib["label"]))
                elif shape := _shape(element, drawing):
                    drawing.add(shape, int(element.get("group_id", 0)) or None)
                else:
                    drawing.leave_out(element.tag, element.get("label"))
                    if element.tag in shapes.POINTS:
                        cvat_skeletons.add_points(drawing, element, number)
        return drawings
