"""A field is a value that each object of an image has, such as its mask or its keypoints.

A `Field` declares it once: how it follows the image's geometry, how it is drawn and how it is
written. Transforms, tiling, NMS, Result, the server and the exports go by that declaration alone.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import GenericAlias
from typing import ClassVar, NamedTuple

import numpy as np

from paddlekit.structures.rle import Size

Columns = dict[str, Sequence[object]]
"""Plain Python values under their key, with one item for each object."""


class Warp(NamedTuple):
    """What a geometric transform did to an image."""

    matrix: np.ndarray
    size: Size
    """The width and height of the new image."""
    move_plane: Callable[[np.ndarray, int], np.ndarray]
    """Does the same to a [height, width] array, and fills new pixels with the given number."""


class Geometry(NamedTuple):
    """The functions that measure one kind of outline. `extents` gives upright boxes around them."""

    iou: Callable[[np.ndarray, np.ndarray], np.ndarray]
    intersections: Callable[[np.ndarray, np.ndarray], np.ndarray]
    areas: Callable[[np.ndarray], np.ndarray]
    extents: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Field:
    """Declares a value that geometry leaves alone, such as `Field("age", "In years.")`.

    A subclass overrides what differs. Each method takes `values`, an array with a row for each
    object, or one `value` of those. None of them writes to its arguments.
    """

    name: str
    """Names the attribute of a Result, the key in JSON, the CSV's columns and the ONNX output."""
    description: str = ""
    shape: tuple[int | str, ...] = ()
    """The shape of one object's value. A string names a length that varies."""
    item_type: type = float

    has_place: ClassVar[bool] = False
    """Whether the values lie on the image, so that they are wrong unless they move with it."""
    geometry: ClassVar[Geometry | None] = None
    """If set, the values outline their objects, and replace the boxes in overlaps and pictures."""

    def filler(self, count: int) -> np.ndarray | None:
        """The values for objects that lack the field, when they join objects that have it."""
        return None

    def moved(self, values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
        """The values after a 3x3 affine `matrix` has moved the image, with nothing cut off."""
        return values

    def cut(self, values: np.ndarray, box: Sequence[float], keep_inside: bool) -> np.ndarray:
        """The values after all that is outside `box`, or else inside it, was painted over."""
        return values

    def warped(
        self, values: np.ndarray, warp: Warp, old_boxes: np.ndarray, boxes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values on a transformed image, and its `boxes`, which a field may tighten."""
        return self.cut(self.moved(values, warp.matrix), (0, 0, *warp.size), True), boxes

    def merged(self, pair: np.ndarray, size: Size) -> object:
        """One value for two pieces of an object that tiles cut apart. The first scored higher."""
        return pair[0]

    def draw(
        self, canvas: np.ndarray, values: np.ndarray, colours: Sequence[Sequence[int]]
    ) -> None:
        """Paints on a BGR picture. The values have been moved to its scale."""

    def captions(self, values: np.ndarray) -> list[str]:
        """The text that follows each object's class in a picture."""
        return [""] * len(values)

    def for_users(self, values: np.ndarray, size: Size) -> np.ndarray:
        """The array that a Result shows for an image of this `size`."""
        return values

    def columns(self, values: np.ndarray, size: Size) -> Columns:
        """The flat columns of `Result.to_rows` and the CSV."""
        if values.ndim == 1:
            return {self.name: values.tolist()}
        return {
            "_".join(map(str, (self.name, *place))): values[(slice(None), *place)].tolist()
            for place in np.ndindex(values.shape[1:])
        }

    def to_json(self, values: np.ndarray, size: Size) -> Columns:
        """What `Result.to_json`, the command line and the server add to each object's entry."""
        return {self.name: values.tolist()}

    def to_paddlex(self, values: np.ndarray, size: Size) -> Columns:
        """The same for the dictionaries that `predict` gives, which may hold arrays."""
        return self.to_json(values, size)

    def schema(self) -> Mapping[str, tuple[object, str]]:
        """The type and the description of each key of `to_json`, for the server's OpenAPI."""
        kind: object = self.item_type
        for _ in self.shape:
            kind = GenericAlias(list, kind)
        return {self.name: (kind, self.description)}

    def from_output(self, output: np.ndarray) -> np.ndarray:
        """The values that an end-to-end export's output of this name stands for."""
        return output

    def is_close(self, first: np.ndarray, second: np.ndarray, pixels: float) -> bool:
        """Whether two arrays from `for_users` differ only by rounding, or by that many pixels."""
        return bool(np.allclose(first, second, 1e-3, pixels if self.has_place else 1e-5))


Fields = Mapping[Field, np.ndarray]
