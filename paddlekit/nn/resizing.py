"""Gives a network's layers fewer channels."""

from collections.abc import Mapping, Sequence

import paddle
from paddle import nn

from paddlekit.nn.programs import device_of, on_device


def narrow_to(network: nn.Layer, shapes: Mapping[str, Sequence[int]]) -> None:
    """Replace, by zeros, the tensors that `shapes` makes smaller in their first two axes."""
    for prefix, layer in network.named_sublayers(include_self=True):
        for key, old in list(layer._parameters.items()):
            shape = list(shapes.get(f"{prefix}.{key}".lstrip("."), ()))
            if (
                old is None
                or shape == old.shape
                or len(shape) != old.ndim
                or shape[2:] != old.shape[2:]
            ):
                continue
            if not all(0 < new <= before for new, before in zip(shape, old.shape, strict=True)):
                continue  # the strict loader reports it
            with on_device(device_of(network)):
                new = paddle.create_parameter(shape, old.dtype, is_bias=True)
            new.stop_gradient, new.trainable = old.stop_gradient, old.trainable
            setattr(layer, key, new)
            if isinstance(layer, nn.Conv2D) and key == "weight":
                layer._groups = shape[0] if layer._groups > 1 else 1
                layer._out_channels, layer._in_channels = shape[0], shape[1] * layer._groups
            elif hasattr(layer, "_num_features"):
                layer._num_features = shape[0]
