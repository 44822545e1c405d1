"""Fits a network's first convolution to other inputs than its weights were trained on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from paddle import nn

from paddlekit.runtime import logging
from paddlekit.weights.state import State, assign


class InputForm(NamedTuple):
    """The channel order and normalisation with which 8-bit colour reaches a network.

    `mean` and `std` are in that channel order. They are empty for deeper images, whose values are
    taken as standardised already.
    """

    is_rgb: bool
    mean: Sequence[float]
    std: Sequence[float]


def _first_convolution(network: nn.Layer) -> tuple[str, nn.Conv2D]:
    layers = ((n, layer) for n, layer in network.named_sublayers() if isinstance(layer, nn.Conv2D))
    return next(layers, ("", None))


def _reading_the_image(network: nn.Layer) -> list[tuple[str, nn.Conv2D]]:
    first = _first_convolution(network)[1]
    layers = network.named_sublayers()
    return [(n, own) for n, own in layers if own is first or getattr(own, "reads_image", False)]


def with_channels(state: State, network: nn.Layer, source: object, is_pair: bool = False) -> State:
    """Adapt 3-channel first filters to the network's count, so a grey image gives the same."""
    adapted = {}
    for name, layer in _reading_the_image(network):
        filters, count = state.get(key := f"{name}.weight"), layer.weight.shape[1]
        if filters is not None and filters.ndim == 4 and filters.shape[1] == 3 != count:
            adapted[key] = _for_pair(filters, count // 2) if is_pair else _spread(filters, count)
    if adapted:
        count = next(iter(adapted.values())).shape[1]
        logging.info(f"The first layer of {source} is adapted from 3 channels to {count}.")
    return {**state, **adapted}


def _spread(filters: np.ndarray, count: int) -> np.ndarray:
    colours = np.arange(count) % 3
    spread = filters[:, colours] / np.bincount(colours)[colours, None, None].astype(np.float32)
    return spread + filters[:, count:].sum(axis=1, keepdims=True) / count


def _for_pair(filters: np.ndarray, count: int) -> np.ndarray:
    """Every other filter sees the difference of the two images, and the rest see the second.

    Spread over both, they would see only the mean, and take much of a run to learn to compare.
    """
    own = filters[:, ::-1] if count == 3 else _spread(filters, count)  # stacked photos are BGR
    compares = (np.arange(len(own)) % 2 == 1)[:, None, None, None]
    return np.concatenate([np.where(compares, -2 * own, 0), np.where(compares, 2 * own, own)], 1)


def change_form(network: nn.Layer, old: InputForm, new: InputForm) -> None:
    """Rewrite the first layer to give for `new` inputs what it gave for `old`, borders aside."""
    for name, layer in _reading_the_image(network):
        _change_form_of(network, name, layer, old, new)


def can_change_form(network: nn.Layer) -> bool:
    """Whether the first layer can take up another mean, which needs a bias or a BatchNorm."""
    name, layer = _first_convolution(network)
    return layer is not None and (layer.bias is not None or _norm_after(network, name) is not None)


def _norm_after(network: nn.Layer, convolution: str) -> nn.BatchNorm2D | None:
    norm = dict(network.named_sublayers()).get(f"{convolution.removesuffix('conv')}norm")
    return norm if isinstance(norm, nn.BatchNorm2D) else None


def _change_form_of(
    network: nn.Layer, name: str, layer: nn.Conv2D, old: InputForm, new: InputForm
) -> None:
    order = 1 if old.is_rgb == new.is_rgb else -1
    filters = layer.weight.numpy()[:, ::order].astype(np.float64)
    norm = _norm_after(network, name)
    can_shift = norm is not None or (layer.bias is not None and filters.shape[1] == 3)
    if not (old.mean and new.mean and can_shift):
        assign(layer.weight, filters)
        return
    mean, std = np.array(old.mean)[::order], np.array(old.std)[::order]
    shift = np.einsum("oihw,i->o", filters, (np.array(new.mean) - mean) / std)
    assign(layer.weight, filters * (np.array(new.std) / std)[:, None, None])
    if norm is not None:
        assign(norm._mean, norm._mean.numpy() - shift)
    else:
        assign(layer.bias, layer.bias.numpy() + shift)
