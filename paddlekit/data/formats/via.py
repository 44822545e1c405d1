"""The VGG Image Annotator, versions 1 and 2: its JSON export, or a saved project."""

import math
from pathlib import Path
from typing import Any, TypedDict

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.documents import Document
from paddlekit.data.formats import shapes
from paddlekit.data.formats.labelling_tools import ExportTool, Locate
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.labels.annotations import Object
from paddlekit.data.labels.rasterize import IGNORED
from paddlekit.errors import DataError
from paddlekit.runtime import checks, logging

UNNAMED = "object"
_CLASS_KEYS = ("class", "label", "category", "type", "object", "name")


_Attributes = dict[str, object]


class _Record(TypedDict):
    """One image. Version 1 numbers its regions in a mapping, and version 2 lists them."""

    filename: str
    regions: list[dict[str, Any]] | dict[str, dict[str, Any]]
    file_attributes: _Attributes


def _values(value: object) -> list[object]:
    """A checkbox's value is a mapping of the ticked options."""
    if isinstance(value, dict):
        return [name for name, is_ticked in value.items() if is_ticked]
    return [value] if value is not None and str(value).strip() else []


def _class_key(attributes: list[_Attributes], source: Path) -> str | None:
    """VIA's users name their attributes freely. Numbers are counts or tracks, not classes."""
    filled = {key: v for record in attributes for key, v in record.items() if _values(v)}
    for usual in _CLASS_KEYS:
        if key := next((key for key in filled if key.lower() == usual), None):
            return key
    keys = [key for key, value in filled.items() if isinstance(value, str | dict)]
    if len(keys) > 1:
        raise DataError(
            f"{source} has the attributes {checks.first_few(keys)}. Rename the one that holds the "
            "class to `class`."
        )
    return keys[0] if keys else None


def _shape(name: object, given: dict[str, Any]) -> Object | None:
    kind = given["name"]
    if kind == "rect":
        x, y, width, height = (float(given[key]) for key in ("x", "y", "width", "height"))
        return shapes.rectangle(name, [x, y, x + width, y + height])
    if kind in ("polygon", "polyline"):  # people outline objects with both
        points = zip(given["all_points_x"], given["all_points_y"], strict=True)
        return shapes.polygon(name, list(points))
    if kind not in ("circle", "ellipse"):
        return None
    radii = [given["r"]] * 2 if kind == "circle" else [given["rx"], given["ry"]]
    return shapes.ellipse(
        name, [given["cx"], given["cy"]], radii, math.degrees(given.get("theta", 0))
    )


class Via(ExportTool[list[_Record]]):
    name, title = "via", "VIA"
    lists_every_image = True

    def claim(self, document: Document) -> list[_Record] | None:
        if document.is_per_image or not isinstance(document.json, dict):
            return None
        records = document.json.get("_via_img_metadata", document.json)
        first = next(iter(records.values()), None) if isinstance(records, dict) else None
        is_record = isinstance(first, dict) and first.keys() >= {"filename", "regions"}
        return list(records.values()) if is_record else None

    def drawings(
        self, context: ReadContext, records: list[_Record], source: Path, locate: Locate
    ) -> list[Drawing]:
        written = [record["regions"] for record in records]
        regions = [list(found.values()) if isinstance(found, dict) else found for found in written]
        every = [region.get("region_attributes") or {} for found in regions for region in found]
        key = _class_key(every or [r.get("file_attributes") or {} for r in records], source)
        # Among regions that have classes, one without is of an unknown class and not of another.
        drawings, unnamed, unknown = [], 0, UNNAMED if key is None else IGNORED
        for record, found in zip(records, regions, strict=True):
            if (image := locate(record["filename"])) is None:
                continue
            drawings.append(drawing := Drawing(image, source))
            if not every:
                tags = _values((record.get("file_attributes") or {}).get(key or ""))
                drawing.tags = list(map(shapes.class_name, tags))
            for region in found:
                names = _values((region.get("region_attributes") or {}).get(key))
                if len(names) > 1:
                    raise DataError(
                        f"{source}: a region of {image.name} has several classes. Keep one."
                    )
                if shape := _shape(names[0] if names else unknown, region["shape_attributes"]):
                    drawing.add(shape)
                    unnamed += not names
                else:
                    given = region["shape_attributes"]
                    drawing.left_out.add(str(given["name"]))
                    if given["name"] == "point":
                        place = given.get("cx"), given.get("cy")
                        drawing.add_points(names[0] if names else unknown, place)
        if unnamed and key is not None:
            context.note(f"Ignoring {checks.counted(unnamed, 'region')} without a class", [source])
        elif unnamed:
            logging.warning(f"{source} gives {unnamed} regions no class, so they are {UNNAMED!r}.")
        return drawings
