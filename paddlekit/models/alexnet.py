"""AlexNet (Krizhevsky, 2014)."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import relu

from paddlekit.errors import UsageError
from paddlekit.models.classifier import ZooClassifier
from paddlekit.nn.backbone import Backbone, Downsampling, as_block
from paddlekit.nn.layers import Conv2D
from paddlekit.utils import checks, logging
from paddlekit.weights.paddleclas import imagenet_weights
from paddlekit.weights.state import State

LEAST_SIDE = 63
_LAST_WIDTH, _HIDDEN_WIDTH, _PUBLISHED_CELLS = 256, 4096, 6


class _Stage(Downsampling):
    def __init__(self, pool: nn.Layer, widths: Sequence[int], kernel_size: int) -> None:
        super().__init__(pool, widths[-1])
        pairs = itertools.pairwise(widths)
        self.convs = nn.LayerList(Conv2D(*pair, kernel_size, 1, kernel_size // 2) for pair in pairs)

    def forward(self, x: paddle.Tensor) -> paddle.Tensor:
        x = self.pool(x)
        for conv in self.convs:
            x = relu(conv(x))
        return x


def alexnet_backbone(input_channel: int = 3, is_padded: bool = True) -> Backbone:
    """Heads expect each map to cover the whole image. The classifier's maps lose their borders."""
    pools = [nn.MaxPool2D(3, 2, int(is_padded)) for _ in range(3)]
    blocks = [
        as_block(nn.Sequential(nn.ReLU()), 1, 64),
        _Stage(pools[0], [64, 192], 5),
        _Stage(pools[1], [192, 384, 256, _LAST_WIDTH], 3),
        Downsampling(pools[2], _LAST_WIDTH),
    ]
    return Backbone(Conv2D(input_channel, 64, 11, 4, 5 if is_padded else 2), 4, blocks)


class _AlexNet(nn.Layer):
    def __init__(self, input_channel: int, cells: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = alexnet_backbone(input_channel, is_padded=False)
        self.hidden = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Dropout(mode="downscale_in_infer"), nn.Linear(n, _HIDDEN_WIDTH), nn.ReLU()
                )
                for n in (cells * _LAST_WIDTH, _HIDDEN_WIDTH)
            )
        )
        self.head = nn.Linear(_HIDDEN_WIDTH, num_classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.hidden(self.backbone(image)[-1].flatten(1)))


WEIGHTS = {"AlexNet": imagenet_weights("AlexNet", 56.7)}


class AlexNet(ZooClassifier, weights=WEIGHTS):
    """It takes only images of `input_shape`, as [width, height]."""

    rate_share = 0.03

    def __init__(
        self,
        num_classes: int = 1000,
        input_shape: Sequence[int] | None = None,
        input_channel: int = 3,
    ) -> None:
        super().__init__(num_classes, input_channel)
        if input_shape is None:
            raise UsageError("AlexNet needs input_shape, such as [224, 224].")
        self.card.fixed_input_shape = checks.size_pair("input_shape", input_shape, LEAST_SIDE)
        self._cells = [(side - LEAST_SIDE) // 32 + 1 for side in self.card.fixed_input_shape]

    def build_net(self) -> nn.Layer:
        return _AlexNet(self.card.input_channel, self._cells[0] * self._cells[1], self.num_classes)

    def convert_state(self, state: State) -> State:
        """The first fully connected layer is resampled from the published 224 px."""
        state, side = dict(super().convert_state(state)), _PUBLISHED_CELLS
        first = state.get("hidden.0.1.weight")
        if first is not None and len(first) == _LAST_WIDTH * side**2 != _LAST_WIDTH * np.prod(
            self._cells
        ):
            logging.info("AlexNet's first fully connected layer is resampled to input_shape.")
            across, down = (
                cv2.resize(np.eye(side, dtype="f4"), (side, n), interpolation=cv2.INTER_AREA)
                for n in self._cells
            )
            grid = first.reshape(_LAST_WIDTH, side, side, -1)
            moved = np.einsum(
                "yi,xj,cijo->cyxo", down / down.sum(0), across / across.sum(0), grid, optimize=True
            )
            state["hidden.0.1.weight"] = moved.reshape(-1, first.shape[1])
        return state
