"""An image on its way through the transforms, inside an exported graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from paddlekit.onnx_builder import Value
from paddlekit.preprocessing.graph_filters import blended, taps

Size = tuple[Value, Value]  # width, height

_MOST_SHRINKING_IN_FLOAT = 4  # in pixels


def rounded(numerator: Value, denominator: Value) -> Value:
    """Divide and round as Python does, with halves to even, but to at least 1."""
    up = (2 * numerator + denominator) / (2 * denominator)
    is_half = ((2 * numerator + denominator) % (2 * denominator)).equals(0)
    return is_half.where(up - up % 2, up).maximum(1)


def _levels(values: Value) -> Value:
    """Round to 8-bit levels. Halves go up, also where a float falls just short of a half."""
    return (values + 0.5001).op("Floor").maximum(0).minimum(255)


@dataclass(frozen=True)
class GraphPicture:
    """An image's pixels and sizes, as nodes of the graph.

    `content` is the size that the whole source now has, which padding leaves as it is.
    The pixels stay as they came, HWC, until a step needs them. So a large photo is shrunk
    before it is turned into floats.
    """

    pixels: Value
    channels: int
    source: Size
    size: Size
    content: Size
    is_raw: bool = True
    reverses: bool = False  # whether the model takes BGR
    unit: float = 1.0  # what 1 stands for in the model's own pixels
    is_window: bool = False  # whether it is mostly a part of a photo, near the network's size

    @classmethod
    def of(cls, image: Value, channels: int, reverses: bool, unit: float) -> "GraphPicture":
        size = image.dim(1), image.dim(0)
        return cls(image, channels, size, size, size, True, reverses, unit)

    @property
    def short(self) -> Value:
        return self.size[0].minimum(self.size[1])

    @property
    def long(self) -> Value:
        return self.size[0].maximum(self.size[1])

    def whole(self, number: int | Value) -> Value:
        return number if isinstance(number, Value) else self.pixels.graph.constant(number)

    def planes(self) -> Value:
        """Return the pixels as float32 CHW, in the model's order of channels."""
        return (
            self._entered(self.pixels.transpose(2, 0, 1).cast(np.float32))
            if self.is_raw
            else self.pixels
        )

    def _entered(self, planes: Value) -> Value:
        planes = planes.take([2, 1, 0]) if self.reverses else planes
        return planes if self.unit == 1 else planes * self.unit

    def with_planes(self, planes: Value, size: Size | None = None) -> "GraphPicture":
        return replace(self, pixels=planes, is_raw=False, size=size or self.size)

    def resized(
        self, size: Sequence[int | Value], method: int | str = cv2.INTER_LINEAR
    ) -> "GraphPicture":
        (old_width, old_height), (width, height) = self.size, map(self.whole, size)
        if self.is_window and method == cv2.INTER_LINEAR:
            (planes,) = self.pixels.graph.branch(
                old_width * old_height <= width * height * _MOST_SHRINKING_IN_FLOAT,
                lambda: [self._resized_in_float(width, height)],
                lambda: [self._blended(width, height, method)],
            )
        else:
            planes = self._blended(width, height, method)
        content = (
            rounded(self.content[0] * width, old_width),
            rounded(self.content[1] * height, old_height),
        )
        return replace(self.with_planes(planes, (width, height)), content=content)

    def _resized_in_float(self, width: Value, height: Value) -> Value:
        """It is faster than blending, unless the image is much larger than the result."""
        sizes = width.graph.vector(1, self.channels, height, width)
        planes = self.planes().unsqueeze(0).op("Resize", None, None, sizes, mode="linear")
        return planes.op("Squeeze", [0])

    def _blended(self, width: Value, height: Value, method: int | str) -> Value:
        old_width, old_height = self.size
        shrinks = (width <= old_width) & (height <= old_height)
        across = taps(old_width, width, method, shrinks)
        down = taps(old_height, height, method, shrinks)
        rows = self.pixels if self.is_raw else self.pixels.transpose(1, 2, 0)
        rows = rows.reshape(old_height, -1)
        if isinstance(method, str) and rows.dtype == np.uint8:  # Pillow rounds after each pass
            columns = _levels(blended(rows.transpose(1, 0).reshape(old_width, -1), *across))
            rows = _levels(blended(columns.reshape(-1, old_height).transpose(1, 0), *down))
            planes = rows.reshape(height, width, self.channels).transpose(2, 0, 1)
        else:
            columns = blended(blended(rows, *down).transpose(1, 0).reshape(old_width, -1), *across)
            planes = columns.transpose(1, 0).reshape(self.channels, height, width)
        return self._entered(planes) if self.is_raw else planes

    def scaled(
        self, new: int | Value, old: Value, method: int = cv2.INTER_LINEAR
    ) -> "GraphPicture":
        """Resize by the factor `new / old`."""
        return self.resized([rounded(side * new, old) for side in self.size], method)

    def fitted(self, size: Sequence[int], method: int) -> "GraphPicture":
        """Resize to the largest that fits in `size`, keeping the aspect ratio."""
        is_wide = self.size[1] * size[0] <= self.size[0] * size[1]
        return self.scaled(is_wide.where(*map(self.whole, size)), is_wide.where(*self.size), method)

    def padded(self, least: Sequence[int | Value], fill: Sequence[float] = (0,)) -> "GraphPicture":
        """Pad the right and the bottom, up to the size `least`."""
        width, height = (own.maximum(side) for own, side in zip(self.size, least, strict=True))
        pads = self.pixels.graph.vector(0, 0, 0, 0, height - self.size[1], width - self.size[0])
        if not any(fill):
            return self.with_planes(self.planes().op("Pad", pads), size=(width, height))
        colour = np.reshape(fill, (-1, 1, 1))
        planes = (self.planes() - colour).op("Pad", pads) + colour
        return self.with_planes(planes, size=(width, height))

    def in_8_bits(self) -> "GraphPicture":
        """Round and clip the values, as a resize that stays in 8 bits does."""
        return self.with_planes(_levels(self.planes()))

    def centre(self, width: int, height: int | None = None) -> "GraphPicture":
        """Crop the central rectangle, which without a `height` is a square."""
        height = height or width
        left, top = (self.size[0] - width) / 2, (self.size[1] - height) / 2
        planes = self.planes().slice(top, top + height, 1).slice(left, left + width, 2)
        return self.with_planes(planes).exactly((width, height))

    def exactly(self, size: Sequence[int]) -> "GraphPicture":
        """Make the graph fail on any other size, as the transform would raise an error."""
        planes = self.planes().reshape(self.channels, size[1], size[0])
        return self.with_planes(planes, size=(self.whole(size[0]), self.whole(size[1])))

    def to_source(self) -> Value:
        """Return the factors of x and y that lead back to the source's pixels."""
        graph = self.pixels.graph
        return graph.vector(*self.source).cast(np.float32) / graph.vector(*self.content).cast(
            np.float32
        )
