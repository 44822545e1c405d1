"""Label Studio's JSON export: a list of tasks, with coordinates in percent."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from paddlekit.core.images import size_and_orientation
from paddlekit.data import problems
from paddlekit.data.annotations import Object, Size
from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing
from paddlekit.errors import DataError

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_SHAPES = ("rectangle", "polygon", "ellipse")


def is_label_studio(content: Any) -> bool:
    first = content[0] if isinstance(content, list) and content else None
    return isinstance(first, dict) and "data" in first and "annotations" in first


def _spellings(task: dict[str, Any]) -> list[str]:
    """An upload gets a prefix to its name, and a local file stands in a URL's query."""
    data = task["data"]
    written = [data["image"]] if "image" in data else list(data.values())
    texts = [text for text in (*written, task.get("file_upload")) if isinstance(text, str)]
    paths = [re.split("[?#]", text.rpartition("?d=")[2])[0] for text in texts]
    paths = [*map(unquote, paths), *paths]
    names = [path.rpartition("/")[2] for path in paths]
    bare = [name + suffix for name in names if "." not in name for suffix in (".jpg", ".png")]
    return [*paths, *(_UPLOAD_PREFIX.sub("", name) for name in names), *bare] or ["?"]


def _shape(kind: str, name: str, value: dict[str, Any], size: Size) -> Object:
    def pixels(*keys: str) -> np.ndarray:
        return np.array([value[key] for key in keys], float) * size / 100

    if kind == "polygon":
        return shapes.polygon(name, np.array(value["points"], float) * size / 100)
    start, degrees = pixels("x", "y").tolist(), float(value.get("rotation") or 0)
    if kind == "ellipse":
        return shapes.ellipse(name, start, pixels("radiusX", "radiusY"), degrees)
    return shapes.turned_box(name, [*start, *(start + pixels("width", "height"))], start, degrees)


def _drawing(results: list[Any], image: Path, source: Path) -> Drawing:
    drawing = Drawing(image, source)
    # With separate tags for shapes and labels, a region is two results that share an id.
    names = {r.get("id"): r["value"].get("labels") for r in results if r["type"] == "labels"}
    for result in results:
        kind, value = result["type"].removesuffix("labels"), result.get("value", {})
        if kind in ("brush", "magicwand", "bitmask"):
            raise DataError(f"{source} has brush masks. Export them as COCO or as PNG masks.")
        if kind == "choices" and "original_width" not in result:
            drawing.tags += map(shapes.class_name, value["choices"])
        elif kind in _SHAPES:
            stated = result.get("original_width"), result.get("original_height")
            drawing.size = shapes.stated_size(*stated) or drawing.size
            given = value.get(result["type"]) or names.get(result.get("id")) or []
            if not isinstance(given, list) or len(given) != 1:
                raise DataError(f"{source}: a region of {image.name} needs exactly one label.")
            size = drawing.size or size_and_orientation(image)[0]
            drawing.add(_shape(kind, given[0], value, size))
        elif kind == "keypoint":
            drawing.left_out.add(kind)
    return drawing


def read(tasks: list[Any], source: Path, locate: Callable[..., Path | None]) -> list[Drawing]:
    drawings, unlabelled, doubled, turned = [], [], [], []
    for task in tasks:
        done = [found for found in task["annotations"] if not found.get("was_cancelled")]
        if not done:
            unlabelled.append(f"{_spellings(task)[0]} in {source}")
        elif image := locate(*_spellings(task)):
            doubled += [image] * (len(done) > 1)
            chosen = max(
                reversed(done),
                key=lambda found: (bool(found.get("ground_truth")), found.get("updated_at") or ""),
            )
            turned += [image] * any(result.get("image_rotation") for result in chosen["result"])
            drawings.append(_drawing(chosen["result"], image, source))
    problems.notice("Not using tasks that have no annotation yet", unlabelled)
    problems.notice("Of several annotations, using the ground truth or else the newest", doubled)
    problems.notice("These were labelled in a turned view, so check their shapes", turned)
    return drawings
