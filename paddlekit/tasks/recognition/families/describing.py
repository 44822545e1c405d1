"""The network that gives an image's embedding: a few poolings of a backbone, side by side."""

import paddle
from paddle import nn

from paddlekit.models.backbones import build_backbone, dinov2

_REACH = 0.1875  # the deviation of the pooling's weights, as a share of the image's side


def _at_centre(maps: paddle.Tensor) -> paddle.Tensor:
    """A mean in which the middle counts most. The object is there, and its neighbours are not."""
    ones = paddle.ones_like(maps[:, :1])
    down, across = (
        (paddle.cumsum(ones, axis) - 0.5) / ones.sum(axis, keepdim=True) - 0.5 for axis in (2, 3)
    )
    weights = paddle.exp((down * down + across * across) * (-0.5 / _REACH**2))
    return (maps * weights).flatten(2).sum(axis=2)


class Describing(nn.Layer):
    """Its embedding is a unit vector. `parts` are the widths of its poolings, which count alike.

    An early stage is among them, since the last ones overlook the colours that tell flavours apart.
    """

    def __init__(self, backbone: str, input_channel: int) -> None:
        super().__init__()
        self._is_transformer = backbone in dinov2.WEIGHTS
        if self._is_transformer:
            self.backbone = dinov2.Encoder(backbone, input_channel)
            self.as_map = dinov2.AsMap(self.backbone.width)
            self.parts = [self.backbone.width] * 4
        else:
            self.backbone = build_backbone(backbone, input_channel)
            self.parts = [self.backbone.channels[-1], *self.backbone.channels[-3:]]

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        if self._is_transformer:
            first, _, third, last = self.backbone.states(image)
            rows, columns = image.shape[2] // dinov2.PATCH, image.shape[3] // dinov2.PATCH
            tokens = [self.backbone.norm(state) for state in (first, third, last)]
            whole, maps = tokens[-1][:, 0], [self.as_map(own, rows, columns) for own in tokens]
        else:
            maps = self.backbone(image)[-3:]
            whole = maps[-1].flatten(2).mean(axis=2)
        units = []
        for part in [whole] + [_at_centre(own) for own in maps]:
            length = (part * part).sum(1, keepdim=True) * len(self.parts)
            units.append(part * paddle.rsqrt(length + 1e-20))
        return paddle.concat(units, axis=1)
