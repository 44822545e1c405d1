"""The second look for rotated boxes. It corrects a box's place and sides, and leaves its angle."""

import numpy as np
import paddle

from paddlekit.nn import losses
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.families.second_look import SHIFT_UNIT, SecondLook
from paddlekit.tasks.obb.gaussians import Gaussian, distance, gaussian, shapes_of

_LEAST_VARIANCE = 1e-2  # in square pixels
_MOST_GROWTH = 1.0  # as a logarithm


def _gaussian(shapes: paddle.Tensor) -> Gaussian:
    return gaussian(*paddle.split(shapes, 6, axis=2))


class RotatedSecondLook(SecondLook):
    """Its grid stays upright, since one along the box would jump where the angle wraps."""

    hint_count, least_overlap = 2, 0.5

    def extent(self, shapes: paddle.Tensor) -> tuple[paddle.Tensor, paddle.Tensor]:
        own = _gaussian(shapes)
        variances = paddle.concat([own.xx, own.yy], axis=2).clip(min=_LEAST_VARIANCE)
        return shapes[:, :, :2], paddle.sqrt(variances * 12)

    def with_hints(self, samples: paddle.Tensor, shapes: paddle.Tensor) -> paddle.Tensor:
        """Add the direction and the degree in which each box is drawn out."""
        own = _gaussian(shapes)
        hints = paddle.concat([own.xx - own.yy, own.xy * 2], axis=2)
        return paddle.concat([samples, hints / (own.xx + own.yy + _LEAST_VARIANCE)], axis=2)

    def moved(self, shapes: paddle.Tensor, shifts: paddle.Tensor) -> paddle.Tensor:
        centres, sizes = self.extent(shapes)
        step, growth = paddle.split(shifts * SHIFT_UNIT, 2, axis=2)
        sides = shapes[:, :, 2:4] * paddle.exp(growth.clip(-_MOST_GROWTH, _MOST_GROWTH))
        return paddle.concat([centres + step * sizes, sides, shapes[:, :, 4:]], axis=2)

    def true_shapes(self, objects: Instances) -> np.ndarray:
        assert objects.corners is not None
        return shapes_of(objects.corners)

    def overlaps(self, shapes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        first, second = (rows.T.astype(np.float64) for rows in (shapes, wanted))
        return 1 - distance(gaussian(*first[..., None]), gaussian(*second))

    def fits(self, shapes: paddle.Tensor, wanted: np.ndarray) -> paddle.Tensor:
        # In units of each box's long side, where float32 holds a Gaussian's determinant.
        scale = np.ones_like(wanted)
        scale[:, :4] /= wanted[:, 2:3].clip(1)
        rows = shapes * losses.tensor(scale), losses.tensor(wanted * scale)
        first, second = (gaussian(*paddle.unbind(own, 1)) for own in rows)
        return 1 - distance(first, second, paddle)
