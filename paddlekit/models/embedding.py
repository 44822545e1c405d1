"""Runs a model's backbone alone, for a vector that describes each image."""

import contextlib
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
    """Gives DINOv2's class token, or the mean of another backbone's last map.

    A network without a backbone gives what its linear head reads, or else its widest map's mean.
    """
    network = model.net
    backbone, head = getattr(network, "backbone", None), getattr(network, "head", None)
    if isinstance(backbone, nn.Layer):
        describe = functools.partial(_pooled, backbone)
    elif isinstance(head, nn.Linear):
        describe = functools.partial(_input_of, head, network)
    else:
        describe = functools.partial(_widest_map, network, model.card.model)
    return quick_runner(network, lambda image: describe(_bounded(image)))


def _bounded(image: paddle.Tensor) -> paddle.Tensor:
    if (excess := math.sqrt(math.prod(image.shape[2:]) / _MOST_PIXELS)) <= 1:
        return image
    size = [max(1, round(side / excess)) for side in image.shape[2:]]
    return functional.adaptive_avg_pool2d(image, size)


def _pooled(backbone: nn.Layer, image: paddle.Tensor) -> paddle.Tensor:
    if isinstance(backbone, dinov2.Encoder):
        return backbone.norm(backbone.states(image)[-1][:, :1])[:, 0]
    maps = backbone(image)
    last = maps[-1] if isinstance(maps, list | tuple) else maps
    return last.flatten(2).mean(axis=2) if last.ndim > 2 else last


def _input_of(head: nn.Layer, network: nn.Layer, image: paddle.Tensor) -> paddle.Tensor:
    seen: list[paddle.Tensor] = []
    with contextlib.ExitStack() as hooks:
        hooks.callback(head.register_forward_pre_hook(lambda _, own: seen.append(own[0])).remove)
        network(image)
    return seen[-1].flatten(1)


def _widest_map(network: nn.Layer, name: str, image: paddle.Tensor) -> paddle.Tensor:
    """Of maps that are equally wide, the coarsest has seen the most, as a U-Net's bottom has."""
    means: dict[tuple[int, int], paddle.Tensor] = {}

    def note(layer: nn.Layer, inputs: object, output: paddle.Tensor) -> None:
        if paddle.is_tensor(output) and output.ndim == 4:
            means[output.shape[1], -output.shape[2]] = output.flatten(2).mean(axis=2)

    with contextlib.ExitStack() as hooks:
        for child in network.children():
            for layer in child if isinstance(child, nn.LayerList) else [child]:
                hooks.callback(layer.register_forward_post_hook(note).remove)
        network(image)
    if not means:
        raise UsageError(
            f"{name} has no backbone and no map of features, so it can't describe a whole image. "
            "Leave the model out to use DINOv2."
        )
    return means[max(means)]
