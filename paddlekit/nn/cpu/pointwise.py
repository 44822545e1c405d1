"""A 1x1 convolution of a small map, as the matrix products that it is.

oneDNN's convolution first repacks the filter in each pass, which here costs as much as the pass.
"""

import math
from typing import Any

from paddlekit.nn.cpu import onednn
from paddlekit.nn.cpu.convolution import Geometry, Plan
from paddlekit.nn.cpu.onednn import Shape

_MOST_PIXELS = 4096  # in the batch; with more, repacking is a small part


def pays(image: Shape, weight: Shape, geometry: Geometry) -> bool:
    is_plain = (geometry.stride, geometry.padding, geometry.groups) == ((1, 1), (0, 0), 1)
    return is_plain and weight[2:] == (1, 1) and math.prod(image[:3]) <= _MOST_PIXELS


class Products(Plan):
    """Only the passes of training differ. Prediction packs its filters once."""

    def __init__(self, image: Shape, weight: Shape, geometry: Geometry, has_bias: bool) -> None:
        super().__init__(image, weight, geometry, has_bias)
        self._pixels, (self._outputs, self._inputs) = math.prod(image[:3]), weight[:2]

    def forward(self, image: Any, weight: Any, *rest: Any) -> None:  # type: ignore[override]
        *bias, output = rest
        onednn.product("NT", image, weight, output, self._pixels, self._outputs, self._inputs)
        if bias:
            onednn.view(output).reshape(self._pixels, -1)[:] += onednn.view(*bias)

    def image_gradient(self, gradient: Any, weight: Any, found: Any) -> None:  # type: ignore[override]
        onednn.product("NN", gradient, weight, found, self._pixels, self._inputs, self._outputs)

    def weight_gradient(self, image: Any, gradient: Any, found: Any, *for_bias: Any) -> None:
        onednn.product("TN", gradient, image, found, self._outputs, self._inputs, self._pixels)
        if for_bias:
            onednn.view(*for_bias)[:] = onednn.view(gradient).reshape(self._pixels, -1).sum(axis=0)
