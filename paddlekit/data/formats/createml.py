"""Apple's Create ML: a JSON list of images, whose boxes are centres and sizes in pixels."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing

_IMAGE_KEYS = ("image", "imagefilename", "imageurl", "path")
_OBJECT_KEYS = ("annotations", "annotation")
_SAMPLED = 200


def _field(record: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((value for key, value in record.items() if key.lower() in keys), None)


def is_createml(content: Any) -> bool:
    records = content[:_SAMPLED] if isinstance(content, list) else []
    if not records or not all(isinstance(record, dict) for record in records):
        return False
    lists = [_field(record, _OBJECT_KEYS) for record in records]
    if not isinstance(_field(records[0], _IMAGE_KEYS), str) or not isinstance(lists[0], list):
        return False
    first = next((found[0] for found in lists if found and isinstance(found, list)), None)
    return first is None or (isinstance(first, dict) and "coordinates" in first)


def read(records: list[Any], source: Path, locate: Callable[..., Path | None]) -> list[Drawing]:
    drawings = []
    for record in records:
        name, objects = _field(record, _IMAGE_KEYS), _field(record, _OBJECT_KEYS)
        if not isinstance(name, str) or not isinstance(objects, list):
            raise ValueError("each record needs an `image` and a list of `annotations`")
        if (image := locate(name)) is None:
            continue
        drawings.append(drawing := Drawing(image, source))
        for item in objects:
            x, y, w, h = (float(item["coordinates"][key]) for key in ("x", "y", "width", "height"))
            if 0 < w < 1 and 0 < h < 1 and max(x, y) <= 1:
                raise ValueError(f"a box of {name} is in shares of the image, not in pixels")
            corners = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
            drawing.add(shapes.rectangle(item["label"], corners))
    return drawings
