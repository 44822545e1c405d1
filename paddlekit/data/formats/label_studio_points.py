"""Label Studio's keypoints, which belong to the region that is their parent."""

import collections
import contextlib
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.formats.writing import Shape
from paddlekit.data.labels.annotations import Size
from paddlekit.io.imaging.images import size_and_orientation

_Result = dict[str, Any]

HIDDEN, VISIBILITY = "occluded", "visibility"  # our choice for a point, and its control
_CLASS = "class: "  # starts the note that names the class of points which have no box


def _is_point(result: _Result) -> bool:
    return result["type"] in ("keypoint", "keypointlabels")


class Links:
    """What the other results of an annotation say of each region."""

    def __init__(self, results: Sequence[_Result]) -> None:
        points = {r.get("id"): r for r in results if _is_point(r)}
        parents = {key: r["parentID"] for key, r in points.items() if key and r.get("parentID")}
        for relation in (r for r in results if r["type"] == "relation"):
            start, end = relation.get("from_id"), relation.get("to_id")
            if (start in points) != (end in points):
                parents.setdefault(*((start, end) if start in points else (end, start)))
        self._parents = parents
        self._used = {*parents.values(), *(r.get("parentID") for r in results if _is_point(r))}
        self._choices: dict[object, list[str]] = collections.defaultdict(list)
        for result in (r for r in results if r["type"] == "choices" and r.get("id") in points):
            self._choices[result.get("id")] += result["value"]["choices"]

    def group(self, result: _Result) -> Hashable:
        """Returns the id of the topmost region above a keypoint, for both of them."""
        key, seen = result.get("id") or result.get("parentID"), set()
        while key in self._parents and key not in seen:
            seen.add(key)
            key = self._parents[key]
        return key if key in self._used else None

    def is_hidden(self, result: _Result) -> bool:
        return any(map(shapes.means_hidden, self._choices.get(result.get("id"), ())))


def add_point(drawing: Drawing, result: _Result, labels: list[str] | None, links: Links) -> None:
    """`labels` are those that a separate control gave the region."""
    value, name, place = result.get("value", {}), None, None
    with contextlib.suppress(LookupError, TypeError, ValueError):  # most readings need no point
        (name,) = value.get(result["type"]) or labels or [None]
        stated = shapes.stated_size(result.get("original_width"), result.get("original_height"))
        drawing.size = drawing.size or stated
        size = drawing.size or size_and_orientation(drawing.image)[0]
        place = np.array([value["x"], value["y"]], float) * size / 100
    notes = map(str, (result.get("meta") or {}).get("text") or ())
    owner = next((note.removeprefix(_CLASS) for note in notes if note.startswith(_CLASS)), None)
    group = links.group(result) or (result.get("id") if owner else None)
    drawing.leave_out("keypoint", name)
    drawing.add_points(name, place, group, links.is_hidden(result), owner)


def point_results(shape: Shape, size: Size, own_id: str) -> list[_Result]:
    """Without a box, the first point has the object's id, and is the others' parent."""
    results: list[_Result] = []
    for number, point in enumerate(shape.keypoints):
        key = own_id if not (number or shape.has_own_box) else f"{own_id}p{number}"
        place = {"x": point.x * 100 / size[0], "y": point.y * 100 / size[1], "width": 0.5}
        common = {"id": key, "original_width": size[0], "original_height": size[1]}
        common |= {"image_rotation": 0, **({"parentID": own_id} if key != own_id else {})}
        note = {} if shape.has_own_box else {"meta": {"text": [_CLASS + shape.name]}}
        value = {**place, "keypointlabels": [point.name]}
        results.append({**common, **note, "type": "keypointlabels", "value": value})
        if point.is_hidden:
            choice = {"from_name": VISIBILITY, "value": {**place, "choices": [HIDDEN]}}
            results.append({**common, "type": "choices", **choice})
    return results
