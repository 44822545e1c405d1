"""Baidu's EasyData: a JSON file for each image, with tags, boxes or masks."""

from pathlib import Path
from typing import Any

from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.structures.rle import RLE


def is_easydata(content: Any) -> bool:
    labels = content.get("labels") if isinstance(content, dict) else None
    return isinstance(labels, list) and all(isinstance(e, dict) and "name" in e for e in labels)


def read(content: dict[str, Any], image: Path, source: Path) -> Drawing:
    drawing = Drawing(image, source)
    for label in content["labels"]:
        if label.get("mask"):
            size = size_and_orientation(image)[0]
            patch = RLE.of_coco({"size": size[::-1], "counts": label["mask"]}).patch()
            drawing.add(shapes.bitmap(label["name"], *patch, size))
        elif label.keys() & {"x1", "y1", "x2", "y2"}:
            corners = [label[key] for key in ("x1", "y1", "x2", "y2")]
            drawing.add(shapes.rectangle(label["name"], corners))
        else:
            drawing.tags.append(shapes.class_name(label["name"]))
    return drawing
