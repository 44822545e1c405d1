"""LabelMe, and the tools that write its JSON file for each image."""

import base64
import hashlib
import math
from pathlib import Path
from typing import Any

from paddlekit.core.images import read_image, size_and_orientation
from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing
from paddlekit.utils import atomic
from paddlekit.utils.home import cache_folder


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def embedded_image(content: dict[str, Any], source: Path) -> Path | None:
    """Unpacked into the cache, because a dataset is never written to."""
    if not content.get("imageData"):
        return None
    data = base64.b64decode(content["imageData"])
    name = source.stem + (".png" if data.startswith(b"\x89PNG") else ".jpg")
    path = cache_folder("images") / hashlib.sha256(data).hexdigest()[:24] / name
    if not path.is_file():
        atomic.write_file(path, data)
    return path


def read(content: dict[str, Any], image: Path, source: Path) -> Drawing:
    size = shapes.stated_size(content.get("imageWidth"), content.get("imageHeight"))
    drawing = Drawing(image, source, size)
    flags = content.get("flags") or {}
    drawing.tags = [shapes.class_name(name) for name, is_set in flags.items() if is_set is True]
    for shape in content["shapes"]:
        name, points = shape["label"], shape["points"]
        kind = (shape.get("shape_type") or "polygon").strip().lower()
        if kind in ("polygon", "rotation", "oriented_rectangle"):
            item = shapes.polygon(name, points)
        elif kind == "rectangle":
            item = shapes.rectangle(name, points)
        elif kind == "circle":
            item = shapes.ellipse(name, points[0], [math.dist(*points)] * 2)
        elif kind == "mask":
            pixels = read_image(base64.b64decode(shape["mask"]), 1)[..., 0]
            left, top = map(int, shapes.rectangle(name, points).box[:2])
            item = shapes.bitmap(name, left, top, pixels, size_and_orientation(image)[0])
        elif kind in ("point", "points", "line", "linestrip"):
            drawing.left_out.add(kind)
            continue
        else:  # leaving it out would teach the model that it is background
            raise ValueError(f"{kind!r} is no shape that we know")
        group = shape.get("group_id")
        is_difficult = shape.get("difficult") is True
        drawing.add(item._replace(difficult=is_difficult), None if group is None else str(group))
    return drawing
