"""Runs a model's backbone alone, for a vector that describes each image."""

import functools
import math
from collections.abc import Callable

import paddle
from paddle import nn
from paddle.nn import functional

from paddlekit.errors import UsageError
from paddlekit.inference.decoder import Runner
from paddlekit.models.backbones import dinov2
from paddlekit.models.base import BaseAPI
from paddlekit.nn.cpu import fusing, precision
from paddlekit.nn.programs import Decoded, Program, device_of

_MOST_PIXELS = 1024**2  # A segmenter's transforms may leave a scene at its full size.

Describe = Callable[[paddle.Tensor], paddle.Tensor]


class _Describing(nn.Layer):
    def __init__(self, network: nn.Layer, describe: Describe, is_mixed: bool) -> None:
        super().__init__()
        self.network, self._describe, self._is_mixed = network, describe, is_mixed

    def forward(self, image: paddle.Tensor) -> list[paddle.Tensor]:
        with precision.mixed(self._is_mixed):
            return [self._describe(image)]


def quick_runner(network: nn.Layer, describe: Describe) -> Runner:
    """Runs a part of `network`, in bfloat16 where a CPU is faster in that.

    The weights must not change while the runner is in use.
    """
    is_mixed = device_of(network) == "cpu" and fusing.has_bfloat16()
    program = Program(Decoded(_Describing(network, describe, is_mixed)), training=False)
    return functools.partial(program.run, prepared=fusing.PackedWeights())


def backbone_runner(model: BaseAPI) -> Runner:
    """Gives DINOv2's class token, or the mean of another backbone's last map."""
    network = model.net
    backbone, head = getattr(network, "backbone", None), getattr(network, "head", None)
    if isinstance(backbone, nn.Layer):
        return quick_runner(network, functools.partial(_pooled, backbone))
    if isinstance(head, nn.Linear):
        return quick_runner(network, functools.partial(_input_of, head, network))
    raise UsageError(
        f"{model.card.model} has no backbone, so it can't describe a whole image. Leave the model "
        "out to use DINOv2."
    )


def _pooled(backbone: nn.Layer, image: paddle.Tensor) -> paddle.Tensor:
    if (excess := math.sqrt(math.prod(image.shape[2:]) / _MOST_PIXELS)) > 1:
        size = [max(1, round(side / excess)) for side in image.shape[2:]]
        image = functional.adaptive_avg_pool2d(image, size)
    if isinstance(backbone, dinov2.Encoder):
        return backbone.norm(backbone.states(image)[-1][:, :1])[:, 0]
    maps = backbone(image)
    last = maps[-1] if isinstance(maps, list | tuple) else maps
    return last.flatten(2).mean(axis=2) if last.ndim > 2 else last


def _input_of(head: nn.Layer, network: nn.Layer, image: paddle.Tensor) -> paddle.Tensor:
    seen: list[paddle.Tensor] = []
    hook = head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    try:
        network(image)
    finally:
        hook.remove()
    return seen[-1].flatten(1)
