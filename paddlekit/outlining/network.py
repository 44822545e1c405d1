"""SAM 2's network for still images, on the device and in the precision that it was made for."""

import contextlib
from collections.abc import Iterator

import cv2
import numpy as np
import paddle
from paddle import nn
from PIL import Image

from paddlekit.nn.cpu import fusing, precision
from paddlekit.nn.programs import device_of, on_device, use_all_cores
from paddlekit.outlining.hiera import Config, Features, ImageEncoder
from paddlekit.outlining.mask_decoder import MaskDecoder
from paddlekit.runtime.threads import on_steady_thread
from paddlekit.weights.pretrained import Weights

_PROMPTS_AT_ONCE = 16


class Network(nn.Layer):
    """Its weights must not change once it has run."""

    def __init__(self, config: Config, amp: bool) -> None:
        super().__init__()
        self.encoder, self.decoder = ImageEncoder(config), MaskDecoder(config)
        self.side = config.side
        self.is_mixed = amp and device_of(self) == "cpu" and fusing.has_bfloat16()
        self._packed: fusing.PackedWeights = {}

    @contextlib.contextmanager
    def _predicting(self) -> Iterator[None]:
        use_all_cores()
        with (
            on_device(device_of(self)),
            paddle.no_grad(),
            precision.mixed(self.is_mixed),
            fusing.constant_weights(self._packed),
        ):
            yield

    def encode(self, picture: np.ndarray) -> Features:
        """Takes 8-bit BGR pixels of any size, and stretches them to the network's square."""
        levels = (np.arange(256)[:, None] / 255 - Weights.mean) / Weights.std
        rgb = _stretched(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB), self.side)
        image = cv2.LUT(rgb, levels[None].astype(np.float32))

        def work() -> Features:
            with self._predicting():
                return self.encoder(paddle.to_tensor(image[None]))

        return on_steady_thread(work)

    def decode(
        self, features: Features, points: np.ndarray, roles: np.ndarray, regions: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each prompt's masks and their scores. See `MaskDecoder.forward`."""
        for start in range(0, len(points), _PROMPTS_AT_ONCE):
            some = slice(start, start + _PROMPTS_AT_ONCE)

            def work(some: slice = some) -> tuple[list[np.ndarray], np.ndarray]:
                with self._predicting():
                    return self.decoder(features, points[some], roles[some], regions[some])

            yield from zip(*on_steady_thread(work), strict=True)


def _stretched(rgb: np.ndarray, side: int) -> np.ndarray:
    """Pillow's filter averages where it shrinks, as that of SAM's training did."""
    return np.asarray(Image.fromarray(rgb).resize((side, side), Image.Resampling.BILINEAR))
