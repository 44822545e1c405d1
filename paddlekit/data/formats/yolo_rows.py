"""What the numbers after the class mean in YOLO's rows, judged over a whole dataset.

Tools add keypoints, a confidence or a track id to a box, and any even count passes for a polygon.
"""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.keypoints import from_flags, numbered, with_flags
from paddlekit.data.tabular.box_forms import Form, rival_form
from paddlekit.errors import DataError

_SAMPLED = 300
_NEARLY_ALL = 0.9
_FEW_POINTS = 7
_MARGIN = 0.15  # of a box's side, by which a keypoint may lie outside it
_POLYGONS = "If they are polygons, add `task: segment` to data.yaml."


class Row(NamedTuple):
    source: Path
    line: int
    class_id: int
    values: list[float]
    points: list[float]  # x, y and COCO's flag for each keypoint, once they are told from `values`

    def take_points(self, values: Sequence[float], width: int) -> None:
        if width == 2:
            names = numbered(len(values) // 2)
            values = [n for row in with_flags(names, from_flags(names, values)) for n in row]
        self.points.extend(values)


def _keep(
    context: ReadContext, rows: Sequence[Row], part: slice, what: str, advice: str = ""
) -> None:
    for row in rows:
        row.values[:] = row.values[part]
    context.note(what, dict.fromkeys(row.source for row in rows), advice)


def _sample(rows: Sequence[Row]) -> list[np.ndarray]:
    return [np.array(row.values) for row in rows[:: -(-len(rows) // _SAMPLED)]]


def _most(rows: Sequence[Row], holds: Callable[[np.ndarray], bool], share: float) -> bool:
    return bool(np.mean([holds(values) for values in _sample(rows)]) >= share)


def _are_boxes(rows: Sequence[Row], start: int = 0) -> bool:
    boxes = np.array([values[start : start + 4] for values in _sample(rows)])
    return bool(Form.CENTRES.fit(boxes) >= _NEARLY_ALL and (boxes[:, 2:] > 0).any())


def _are_confidences(rows: Sequence[Row], column: int) -> bool:
    return all(0 < row.values[column] <= 1 for row in rows)


def _are_track_ids(rows: Sequence[Row], column: int) -> bool:
    """No id comes twice in one image, as whole angles would. -1 stands for none."""
    ids = [(row.source, row.values[column]) for row in rows if row.values[column] != -1]
    return all(n >= 0 and n.is_integer() for _, n in ids) and len(set(ids)) == len(ids)


def _one_beside_a_box(context: ReadContext, rows: Sequence[Row]) -> None:
    for column, start, where in ((-1, 0, "after"), (0, 1, "before")):
        is_confidence = _are_confidences(rows, column)
        if (is_confidence or _are_track_ids(rows, column)) and _are_boxes(rows, start):
            meaning = "a confidence" if is_confidence else "a track id"
            return _keep(
                context,
                rows,
                slice(start, start + 4),
                f"Taking the number {where} each box for {meaning}, and not using it",
                "If it is an angle, write the box's four corners instead.",
            )
    return None


def _keypoints(values: np.ndarray, width: int) -> np.ndarray:
    points = values[4:].reshape(-1, width)
    is_seen = (points[:, :2] > 0).any(axis=1) & ((points[:, -1] > 0) | (width == 2))
    return points[is_seen, :2]


def _has_flags(rows: Sequence[Row]) -> bool:
    """Tells whether every third number after the box is COCO's flag of visibility."""
    return all(np.isin(values[6::3], (0, 1, 2)).all() for values in _sample(rows))


def _keypoint_width(rows: Sequence[Row]) -> int | None:
    """Returns 2 or 3 if the rows can be a box that holds keypoints of so many numbers."""
    count = len(rows[0].values) - 4
    if any(len(row.values) - 4 != count for row in rows) or not _are_boxes(rows):
        return None
    sample = _sample(rows)
    widths = (3, 2) if _has_flags(rows) else (2, 3)
    for width in (width for width in widths if count % width == 0):
        if width == 3 and not all(((v[6::3] >= 0) & (v[6::3] <= 2)).all() for v in sample):
            continue
        offsets = [np.abs(_keypoints(v, width) - v[:2]) - v[2:4] * (0.5 + _MARGIN) for v in sample]
        is_inside = (np.concatenate(offsets) <= 0).all(axis=1)
        if is_inside.sum() >= _NEARLY_ALL * is_inside.size:
            return width
    return None


def _crosses_itself(points: np.ndarray) -> bool:
    edges = np.roll(points, -1, axis=0) - points
    offsets = points[None] - points[:, None]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-12
    return bool((straddles & straddles.T).any())


def _is_no_outline(values: np.ndarray) -> bool:
    """As points, a box's centre lies amid its keypoints, and its size anywhere."""
    points = values.reshape(-1, 2)[:256]
    rest = np.delete(points, 1, axis=0)
    low, high = rest.min(axis=0), rest.max(axis=0)
    if np.linalg.norm(points[1] - points[1].clip(low, high)) > np.linalg.norm(high - low):
        return True
    hull = cv2.convexHull(points[2:].astype(np.float32))
    is_amid = cv2.pointPolygonTest(hull, tuple(points[0].tolist()), False) > 0
    # Many keypoints in turn are sure to cross, while a long outline may well start in a hollow.
    return (
        (is_amid and len(points) <= _FEW_POINTS)
        or not points[2:].any(axis=1).all()
        or _crosses_itself(points)
    )


def _is_parallelogram(values: np.ndarray) -> bool:
    """Tells whether it may be a rotated box, whatever the image's proportions."""
    if len(values) != 8:
        return False
    x1, y1, x2, y2, x3, y3, x4, y4 = values
    return abs(x1 + x3 - x2 - x4) + abs(y1 + y3 - y2 - y4) < 0.005


def _starts_with_its_box(values: np.ndarray) -> bool:
    if len(values) < 10 or len(values) % 2:
        return False
    points = values[4:].reshape(-1, 2)
    extent = np.concatenate([points.min(axis=0), points.max(axis=0)])
    return bool(np.abs(Form.CENTRES.corners(values[:4]) - extent).max() < 0.005)


def _cut_keypoints(
    context: ReadContext, rows: Sequence[Row], are_all: bool, are_poses: bool
) -> None:
    """With `are_all`, no plain box lies among the rows, so that all may have the same extras.

    `are_poses` says that the user or data.yaml has named that task.
    """
    if not are_poses and _most(rows, _is_parallelogram, _NEARLY_ALL):
        return
    count, folder = len(rows[0].values), rows[0].source.parent
    if not (width := _keypoint_width(rows)):
        if are_all and all(len(row.values) == 6 for row in rows) and _are_boxes(rows):
            raise DataError(
                f"The rows in {folder} may be triangles, or boxes with two more numbers. If they "
                f"are boxes, remove those numbers. {_POLYGONS}"
            )
    elif (
        are_poses
        or (width == 3 and _has_flags(rows))
        or count % 2
        or _most(rows, _is_no_outline, 0.5)
    ):
        for row in rows:
            row.take_points(row.values[4:], width)
        what = f"Taking the numbers after each box for {(count - 4) // width} keypoints"
        _keep(context, rows, slice(4), what, _POLYGONS)
    elif are_all and count <= 2 * _FEW_POINTS:  # more keypoints in turn would have crossed
        raise DataError(
            f"The rows in {folder} may be polygons, or boxes with keypoints. To say which, add "
            f"`task: segment` or `kpt_shape: [{(count - 4) // width}, {width}]` to data.yaml."
        )


def _drop_endings(context: ReadContext, rows: Sequence[Row]) -> None:
    """Cuts a track id, and a confidence before it, off rows of polygons or keypoints."""
    if _are_track_ids(rows, -1) and any(row.values[-1] > 2 for row in rows):
        _keep(
            context,
            rows,
            slice(-1),
            "Taking each row's last number for a track id, and not using it",
        )
    if _are_confidences(rows, -1) and not _keypoint_width(rows):
        shorter = [row._replace(values=row.values[:-1]) for row in rows]
        if all(len(row.values) % 2 for row in rows) or _keypoint_width(shorter) == 3:
            _keep(context, rows, slice(-1), "Taking the number after each shape for a confidence")


def keep_shapes(
    context: ReadContext, rows: Sequence[Row], are_polygons: bool, are_poses: bool = False
) -> None:
    """Cuts each row's values down to a box or a polygon, and its keypoints.

    What can't be explained is left.
    """
    fives, sixes, longer = (
        [row for row in rows if min(len(row.values), 7) == count] for count in (5, 6, 7)
    )
    # A triangle too may end on the image's edge, at 0 or 1.
    may_be_tracked = sixes and not (are_polygons or are_poses) and not longer and _are_boxes(sixes)
    orders = ((4, 5), (5, 4)) if may_be_tracked else ()
    if any(_are_confidences(sixes, a) and _are_track_ids(sixes, b) for a, b in orders):
        what = "Taking the two numbers after each box for a confidence and a track id"
        _keep(context, sixes, slice(4), what, _POLYGONS)
        sixes = []
    if fives and not sixes and not longer:
        _one_beside_a_box(context, fives)
    if shapes := [*sixes, *longer]:
        if not sixes and all(abs(value) <= 2 for row in longer[:1] for value in row.values[:-1]):
            _drop_endings(context, longer)
        if _most(shapes, _starts_with_its_box, 1) and len({len(r.values) for r in shapes}) > 1:
            _keep(
                context, shapes, slice(4, None), "Using the polygons, and not the boxes before them"
            )
        elif not are_polygons:
            _cut_keypoints(context, shapes, len(shapes) == len(rows), are_poses)


def refuse_other_forms(rows: Sequence[Row]) -> None:
    boxes = list(itertools.islice((row for row in rows if len(row.values) == 4), 100_000))
    if form := rival_form(np.reshape([row.values for row in boxes], (-1, 4)), Form.CENTRES):
        raise DataError(
            f"Many boxes in {boxes[0].source.parent} reach past their images, and none would as "
            f"`{form.value}`. Write them as YOLO does: `{Form.CENTRES.value}`."
        )
