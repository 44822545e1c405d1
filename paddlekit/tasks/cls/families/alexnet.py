"""AlexNet as a classifier."""

from collections.abc import Sequence

import cv2
import numpy as np
import paddle
from paddle import nn

from paddlekit.errors import UsageError
from paddlekit.models.backbones.alexnet import LAST_WIDTH, WEIGHTS, alexnet_backbone
from paddlekit.models.fitting import Fitting
from paddlekit.runtime import checks, logging
from paddlekit.tasks.cls.model import ZooClassifier
from paddlekit.weights.state import State

LEAST_SIDE = 63

_HIDDEN_WIDTH, _PUBLISHED_CELLS = 4096, 6


def _cells_of(shape: Sequence[int]) -> list[int]:
    return [(side - LEAST_SIDE) // 32 + 1 for side in shape]


class _AlexNet(nn.Layer):
    def __init__(self, input_channel: int, cells: int, num_classes: int) -> None:
        super().__init__()
        self.backbone = alexnet_backbone(input_channel, is_padded=False)
        self.hidden = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Dropout(mode="downscale_in_infer"), nn.Linear(n, _HIDDEN_WIDTH), nn.ReLU()
                )
                for n in (cells * LAST_WIDTH, _HIDDEN_WIDTH)
            )
        )
        self.head = nn.Linear(_HIDDEN_WIDTH, num_classes)

    def forward(self, image: paddle.Tensor) -> paddle.Tensor:
        return self.head(self.hidden(self.backbone(image)[-1].flatten(1)))


class AlexNet(ZooClassifier, weights=WEIGHTS):
    """AlexNet, which takes only images of `input_shape`, given as [width, height]."""

    lr_scale = 0.03

    def __init__(
        self,
        num_classes: int = 1000,
        input_shape: Sequence[int] | None = None,
        input_channel: int = 3,
    ) -> None:
        super().__init__(num_classes, input_channel)
        if input_shape is not None:
            self.card.fixed_input_shape = checks.size_pair("input_shape", input_shape, LEAST_SIDE)

    def _fix_shape(self, shape: list[int] | None) -> None:
        """PaddleX's scripts set `fixed_input_shape` after the constructor, in its place."""
        if shape is not None:
            checks.size_pair("fixed_input_shape", shape, LEAST_SIDE)
        if self.is_built and (shape is None or _cells_of(shape) != self._cells):
            raise UsageError(
                f"This AlexNet's weights are for {self.fixed_input_shape}. For {shape}, make "
                "another AlexNet and train it."
            )
        self.card.fixed_input_shape = shape
        self._replace_argument("input_shape", shape)

    @property
    def _cells(self) -> list[int]:
        if self.fixed_input_shape is None:
            raise UsageError(
                "AlexNet needs the size of its images. Pass input_shape=[224, 224], or set "
                "model.fixed_input_shape before using it."
            )
        return _cells_of(self.fixed_input_shape)

    @classmethod
    def fitted_arguments(cls, fitting: Fitting) -> dict[str, object]:
        return {"input_shape": [fitting.image_size] * 2}

    @classmethod
    def published_arguments(cls, form: str) -> dict[str, object]:
        return {"input_shape": [224, 224]}

    def build_net(self) -> nn.Layer:
        return _AlexNet(self.card.input_channel, self._cells[0] * self._cells[1], self.num_classes)

    def convert_state(self, state: State) -> State:
        """Also resample the first fully connected layer, which was published for 224 px."""
        state, side = dict(super().convert_state(state)), _PUBLISHED_CELLS
        first = state.get("hidden.0.1.weight")
        if first is not None and len(first) == LAST_WIDTH * side**2 != LAST_WIDTH * np.prod(
            self._cells
        ):
            logging.info("AlexNet's first fully connected layer is resampled to input_shape.")
            across, down = (
                cv2.resize(np.eye(side, dtype="f4"), (side, n), interpolation=cv2.INTER_AREA)
                for n in self._cells
            )
            grid = first.reshape(LAST_WIDTH, side, side, -1)
            moved = np.einsum(
                "yi,xj,cijo->cyxo", down / down.sum(0), across / across.sum(0), grid, optimize=True
            )
            state["hidden.0.1.weight"] = moved.reshape(-1, first.shape[1])
        return state
