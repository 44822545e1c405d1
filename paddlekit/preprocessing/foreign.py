"""The geometric steps of other tools' exports, which give the very pixels that those tools give.

Our own steps resize in floats. These keep 8 bits, since that rounding moves a score by over 1e-3.
Any task's model.yml may name them.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from paddlekit.errors import DataError
from paddlekit.preprocessing import geometry, strips
from paddlekit.preprocessing.base import Transform
from paddlekit.preprocessing.graph_picture import GraphPicture
from paddlekit.preprocessing.shared import ResizeByShort, per_channel
from paddlekit.runtime import checks
from paddlekit.structures.boxes import affine
from paddlekit.structures.sample import IGNORE_LABEL, Sample

_FILTERS = {
    **{name: getattr(cv2, f"INTER_{name}") for name in geometry.INTERPOLATION_NAMES[:-1]},
    **{f"PIL_{method.name}": method.value for method in Image.Resampling},
}
_RULES = ("stretch", "fit", "sides", "short", "long")
_PLACES = {"start": 0.0, "centre": 0.5, "end": 1.0}


class ExactResize(Transform):
    """Resize by a `rule`, which says what the two `sides` are.

    - 'stretch': the width and the height.
    - 'fit': the width and the height of a box, which the image fills as far as its shape allows.
    - 'sides': the most that the short side and the long side may be.
    - 'short': the short side, and the most that the long one may be once it is rounded.
    - 'long': the least and the most that the long side may be.

    Each side is then raised to a `multiple`. With `by_factor`, OpenCV samples at the factor that
    the rule gave, and not at the ratio of the rounded sides.
    """

    def __init__(
        self,
        rule: str,
        sides: Sequence[int],
        interp: str = "LINEAR",
        multiple: int = 1,
        by_factor: bool = False,
        in_floats: bool = False,
    ) -> None:
        self.rule = checks.one_of("rule", rule, _RULES)
        self.sides = checks.size_pair("sides", sides)
        self.interp = checks.one_of("interp", interp, _FILTERS)
        self.multiple = checks.whole_number("multiple", multiple)
        self.by_factor, self.in_floats = bool(by_factor), bool(in_floats)

    def _factors(self, size: geometry.Size) -> tuple[float, float]:
        (first, second), short, long = self.sides, min(size), max(size)
        if self.rule == "stretch":
            return first / size[0], second / size[1]
        factor = {
            "fit": min(first / size[0], second / size[1]),
            "sides": min(first / short, second / long),
            "short": second / long if round(first / short * long) > second else first / short,
            "long": min(max(long, first), second) / long,
        }[self.rule]
        return factor, factor

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        factors = self._factors(sample.size)
        rounded = [round(side * factor) for side, factor in zip(sample.size, factors, strict=True)]
        width, height = (side + -side % self.multiple for side in (max(1, s) for s in rounded))
        geometry.check_size(sample, (width, height))
        is_by_factor = self.by_factor and [width, height] == rounded
        if not is_by_factor:
            factors = width / sample.size[0], height / sample.size[1]
        image = self._resized(sample.image, (width, height), factors if is_by_factor else None)
        return geometry.with_view(sample, image, affine(*factors))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        (first, second), method = self.sides, _FILTERS[self.interp]
        is_plain = self.multiple == 1 and not (self.by_factor or self.interp.startswith("PIL_"))
        if not is_plain or self.rule == "sides":
            return super().into_graph(picture)
        if self.rule == "short":
            resized = ResizeByShort(first, second)
            resized.method = method
            done = resized.into_graph(picture)
        elif self.rule == "long":
            done = picture.scaled(picture.long.maximum(first).minimum(second), picture.long, method)
        else:
            done = (picture.fitted if self.rule == "fit" else picture.resized)(self.sides, method)
        is_rounded = picture.pixels.dtype == np.uint8 and not self.in_floats
        return done.in_8_bits() if is_rounded else done

    def _resized(
        self, image: np.ndarray, size: geometry.Size, factors: tuple[float, float] | None
    ) -> np.ndarray:
        method = _FILTERS[self.interp]
        # Channels are resized apart, so reversing them can wait until there may be fewer pixels.
        order = -1 if image.strides[2] < 0 else 1
        image = image[..., ::order]
        if self.interp.startswith("PIL_"):
            # One call, as those tools make it. Which side Pillow takes first changes the rounding.
            if image.dtype == np.uint8 and image.shape[2] == 3:
                return np.asarray(Image.fromarray(image).resize(size, method))[..., ::order]
            return strips.resized_by_pillow(image, size, method)[..., ::order]
        if self.in_floats and strips.suits(image, size, method):
            return strips.shrunk(image, size, method)[..., ::order]
        if self.in_floats or image.dtype != np.uint8:
            image = geometry.as_float(image)
        if factors:
            image = cv2.resize(image, None, fx=factors[0], fy=factors[1], interpolation=method)
        else:
            image = cv2.resize(image, size, interpolation=method)
        return image.reshape(size[1], size[0], -1)[..., ::order]


class ExactCrop(Transform):
    """Crop the central [width, height]."""

    def __init__(self, size: Sequence[int]) -> None:
        self.size = checks.size_pair("size", size)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        (width, height), (left, top) = self.size, np.subtract(sample.size, self.size) // 2
        if min(left, top) < 0:
            raise DataError(
                f"An image of {list(sample.size)} is too small for the model's crop of {self.size}."
            )
        return geometry.crop(sample, int(left), int(top), (width, height))

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        return picture.centre(*self.size)


class ExactPad(Transform):
    """Pad with `fill` to [width, height], or without a `size` to a `multiple`.

    The image lies at the 'start', 'centre' or 'end' of both axes, or at a `place` of [left, top].
    """

    def __init__(
        self,
        size: Sequence[int] | None = None,
        multiple: int = 1,
        fill: Sequence[float] = (0,),
        place: str | Sequence[int] = "start",
        label_fill: int = IGNORE_LABEL,
    ) -> None:
        self.label_fill = checks.whole_number("label_fill", label_fill, 0)
        self.size = None if size is None else checks.size_pair("size", size)
        self.multiple = checks.whole_number("multiple", multiple)
        self.fill = per_channel("fill", fill)
        self.place = (
            checks.one_of("place", place, _PLACES)
            if isinstance(place, str)
            else checks.size_pair("place", place, 0)
        )

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        width, height = self.size or (side + -side % self.multiple for side in sample.size)
        room = np.subtract((width, height), sample.size)
        if room.min() < 0:
            raise DataError(
                f"An image of {list(sample.size)} is too large for the model's padding to "
                f"{[width, height]}. Shrink it, or predict it in tiles (--tile)."
            )
        if not room.any():
            return sample
        geometry.check_size(sample, (width, height))
        corner = room * _PLACES[self.place] if isinstance(self.place, str) else self.place
        left, top = map(int, corner)
        return geometry.place(sample, left, top, (width, height), self.fill, self.label_fill)

    def into_graph(self, picture: GraphPicture) -> GraphPicture:
        if self.place != "start":  # A graph maps its results back by a scale alone.
            return super().into_graph(picture)
        fill, step = geometry.fill_colour(self.fill, picture.channels), self.multiple
        if self.size:
            return picture.padded(self.size, fill).exactly(self.size)
        return picture.padded([(side + (step - 1)) / step * step for side in picture.size], fill)


STEPS = (ExactResize, ExactCrop, ExactPad)
