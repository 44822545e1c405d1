"""LabelMe, and the tools that write its JSON file for each image."""

import base64
import hashlib
import json
import math
from pathlib import Path
from typing import Any

from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.formats.writing import Item, lines, put, shapes_of, tags_of
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.io import atomic
from paddlekit.io.imaging.images import read_image, size_and_orientation
from paddlekit.io.storage import caches


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list)


def embedded_image(content: dict[str, Any], source: Path) -> Path | None:
    """Unpacked into the cache, because a dataset is never written to."""
    if not content.get("imageData"):
        return None
    data = base64.b64decode(content["imageData"])
    name = source.stem + (".png" if data.startswith(b"\x89PNG") else ".jpg")
    path = caches.image_folder(hashlib.sha256(data).hexdigest()[:24]) / name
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
            item = shapes.bitmap(name, left, top, pixels, size or size_and_orientation(image)[0])
        elif kind in ("point", "points", "line", "linestrip"):
            drawing.leave_out(kind, name)
            continue
        else:  # leaving it out would teach the model that it is background
            raise ValueError(f"{kind!r} is no shape that we know")
        group = shape.get("group_id")
        is_difficult = shape.get("difficult") is True
        drawing.add(item._replace(difficult=is_difficult), None if group is None else str(group))
    return drawing


def labelme_json(found: FolderData, item: Item, losses: Repairs) -> bytes:
    """The file that lies beside `item`'s image."""
    records, tags = [], tags_of(found, item)
    for number, shape in enumerate(shapes_of(found, item, losses)):
        outlines = [ring.tolist() for ring in shape.rings] or [[shape.box[:2], shape.box[2:]]]
        common: dict[str, Any] = {
            "label": shape.name,
            "group_id": number if len(outlines) > 1 else None,
            "description": item.credit,
            "shape_type": "polygon" if shape.rings else "rectangle",
            "flags": {},
            **({"difficult": True} if shape.difficult else {}),
        }
        records += [{**common, "points": points} for points in outlines]
    width, height = size_and_orientation(item.image)[0]
    content = {
        "version": "5.0.0",
        "flags": {} if found.kind is LabelKind.OBJECTS else {n: n in tags for n in found.labels},
        "shapes": records,
        "imagePath": item.name.name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
        **({"description": item.credit} if item.drafted_by else {}),
    }
    return json.dumps(content, indent=2).encode()


def write_labelme(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    for item in items:
        image = folder / (item.split or "") / item.name
        put(image, item.image)
        put(image.with_suffix(".json"), labelme_json(found, item, losses))
    put(folder / "labels.txt", lines(found.labels))
