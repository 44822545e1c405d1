"""The fields that several tasks share. A task declares any others in its own folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from typing_extensions import TypedDict

from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.fields import Columns, Field, Geometry, Warp
from paddlekit.structures.masks import compact, mask_array
from paddlekit.structures.rle import Size

_TINT, _MOST_EDGE_PIXELS, _SIDE_IN_DOTS = 0.4, 0.03, 200


class _Scores(Field):
    def captions(self, values: np.ndarray) -> list[str]:
        return [f" {score:.2f}" for score in values]


class _Weights(Field):
    def filler(self, count: int) -> np.ndarray:
        return np.ones(count, np.float32)


class RunLengths(TypedDict):
    """A mask in COCO's compressed form. `size` is its height and width."""

    size: list[int]
    counts: str


class _Masks(Field):
    """The values are compact `Mask`s, as datasets give them, or uint8 [objects, height, width]."""

    has_place = True

    def moved(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return mask_array(mask.moved(matrix) for mask in compact(values))

    def cut(self, values: np.ndarray, box: Sequence[float], keep_inside: bool) -> np.ndarray:
        return mask_array(mask.cut(box, keep_inside) for mask in compact(values))

    def warped(
        self, values: np.ndarray, warp: Warp, old_boxes: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        width, height = warp.size
        if values.dtype != object:
            planes = np.array([warp.move_plane(mask, 0) for mask in values], np.uint8)
            return planes.reshape(-1, height, width), boxes
        masks, boxes = super().warped(values, warp, old_boxes, boxes.copy())
        reach = box_ops.corners(old_boxes, warp.matrix)
        is_cut = ((reach < -1) | (reach > (width + 1, height + 1))).any(axis=(1, 2))
        for number in np.flatnonzero(is_cut):  # what is left may not fill the clipped box
            boxes[number] = masks[number].patch(warp.size).box
        return masks, boxes

    def merged(self, pair: np.ndarray, size: Size) -> object:
        return pair[0].joined(pair[1], size)

    def draw(
        self, canvas: np.ndarray, values: np.ndarray, colours: Sequence[Sequence[int]]
    ) -> None:
        for mask, colour in zip(values, colours, strict=True):
            patch = mask.patch((canvas.shape[1], canvas.shape[0]))
            if patch.pixels.size:
                window, inside = canvas[patch.window], patch.pixels > 0
                window[inside] = window[inside] * (1 - _TINT) + np.multiply(colour, _TINT)
                window[inside & (cv2.erode(patch.pixels, None, borderValue=0) == 0)] = colour

    def for_users(self, values: np.ndarray, size: Size) -> np.ndarray:
        planes = np.zeros((len(values), *size[::-1]), bool)
        for plane, mask in zip(planes, values, strict=True):
            patch = mask.patch(size)
            plane[patch.window] = patch.pixels
        return planes

    def columns(self, values: np.ndarray, size: Size) -> Columns:
        return {"pixels": [int(mask.patch(size).pixels.sum()) for mask in values]}

    def to_json(self, values: np.ndarray, size: Size) -> Columns:
        return {"mask": [mask.runs(size).to_coco() for mask in values]}

    def to_paddlex(self, values: np.ndarray, size: Size) -> Columns:
        return {"mask": [mask.dense(size) for mask in values]}

    def schema(self) -> Mapping[str, tuple[object, str]]:
        return {"mask": (RunLengths, self.description)}

    def from_output(self, output: np.ndarray) -> np.ndarray:
        return compact(output)

    def is_close(self, first: np.ndarray, second: np.ndarray, pixels: float) -> bool:
        return bool((first != second).sum() <= 3 + _MOST_EDGE_PIXELS * first.sum())


class _Corners(Field):
    """Rotated boxes. The objects' `boxes` are then upright, around the part that is visible."""

    has_place = True
    geometry = Geometry(rotated.iou, rotated.intersections, rotated.areas, rotated.extents)

    def moved(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        return rotated.moved(values, matrix)

    def warped(
        self, values: np.ndarray, warp: Warp, old_boxes: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return rotated.cut_to(self.moved(values, warp.matrix), warp.size)

    def merged(self, pair: np.ndarray, size: Size) -> object:
        return rotated.least_rectangle(pair.reshape(-1, 2))

    def columns(self, values: np.ndarray, size: Size) -> Columns:
        names = "centre_x", "centre_y", "length", "breadth", "angle"
        return dict(zip(names, rotated.described(values).T.tolist(), strict=True))

    def to_json(self, values: np.ndarray, size: Size) -> Columns:
        return {"corners": values.tolist(), "rotated_box": rotated.described(values).tolist()}

    def schema(self) -> Mapping[str, tuple[object, str]]:
        return {**super().schema(), "rotated_box": (list[float], "Its centre, sides and angle.")}

    def is_close(self, first: np.ndarray, second: np.ndarray, pixels: float) -> bool:
        gaps = np.abs(first[:, :, None] - second[:, None]).max(axis=3)  # any corner may come first
        return bool(gaps.min(axis=2).max() <= pixels)


@dataclass(frozen=True)
class Points(Field):
    """Declares [objects, points, 3] landmarks: x, y and a weight, which is 0 for an unseen point.

    A point that leaves the image, or is painted over, keeps its place and gets the weight 0.
    """

    shape: tuple[int | str, ...] = ("points", 3)
    mirrored: tuple[int, ...] | None = None
    """For each point, the one that it becomes in a mirror, as a left eye becomes a right eye."""

    has_place = True

    def moved(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        points = values.astype(np.float32)
        points[..., :2] = values[..., :2] @ matrix[:2, :2].T + matrix[:2, 2]
        if self.mirrored and np.linalg.det(matrix[:2, :2]) < 0:
            return points[:, self.mirrored]
        return points

    def cut(self, values: np.ndarray, box: Sequence[float], keep_inside: bool) -> np.ndarray:
        points, places = values.copy(), values[..., :2]
        points[((places >= box[:2]) & (places <= box[2:])).all(axis=-1) != keep_inside, 2] = 0
        return points

    def merged(self, pair: np.ndarray, size: Size) -> object:
        return np.where(pair[0, :, 2:] >= pair[1, :, 2:], *pair)

    def draw(
        self, canvas: np.ndarray, values: np.ndarray, colours: Sequence[Sequence[int]]
    ) -> None:
        radius = max(2, max(canvas.shape[:2]) // _SIDE_IN_DOTS)
        for points, colour in zip(values, colours, strict=True):
            for x, y in points[points[:, 2] > 0, :2].astype(int).tolist():
                cv2.circle(canvas, (x, y), radius, colour, cv2.FILLED)

    def columns(self, values: np.ndarray, size: Size) -> Columns:
        return {
            f"{self.name}_{number}_{part}": values[:, number, axis].tolist()
            for number in range(values.shape[1])
            for axis, part in enumerate(("x", "y", "weight"))
        }


SCORES = _Scores("scores", "A prediction's confidence. Labels have none.")
WEIGHTS = _Weights("weights", "An object's share in a blend of images, which weighs its loss.")
MASKS = _Masks("masks", "The object's pixels.", ("height", "width"))
CORNERS = _Corners("corners", "A rotated box's four points.", (4, 2))
