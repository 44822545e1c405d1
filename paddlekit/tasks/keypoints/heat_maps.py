"""The layers that make heat maps, and what those learn.

A map's value at a cell is the chance that a point of its name lies there. So a peak's values add up
to 1, and their mean place is finer than a cell.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from paddlekit import models  # noqa: F401 - it imports Paddle with our settings, so it comes first

# isort: split
import numpy as np
import paddle
from paddle import nn
from paddle.nn.functional import relu, softplus

from paddlekit.errors import UsageError
from paddlekit.nn import detection, losses
from paddlekit.nn.backbone import Backbone
from paddlekit.nn.cpu import fusing, resizing
from paddlekit.nn.cpu.fusing import Map, run
from paddlekit.nn.layers import ConvNorm, resized_to
from paddlekit.structures import boxes as box_ops
from paddlekit.structures.sample import Sample
from paddlekit.tasks.keypoints.field import VISIBLE, points_of
from paddlekit.tasks.keypoints.locating import STRIDE

Targets = dict[str, np.ndarray]

_FIRST_HEAT, _FIRST_VISIBILITY = -8.0, 3.0  # logits: a point in 3,000 cells, and mostly visible
_SIGMA, _REACH = 1.0, 3  # of a target's bell, in cells
_LEAST_SIGMA, _EDGE_IN_SIGMAS = 0.4, 2.5
_UNLABELLED_REACH = 0.5  # of its long side: how far beyond its box an object's point may lie

_Value = TypeVar("_Value", paddle.Tensor, Map)


class HeatMapHead(nn.Layer):
    """Joins the backbone's maps from the coarsest to the finest, as a U-Net does."""

    def __init__(self, backbone: Backbone, width: int, count: int) -> None:
        """`width` is that of the finest maps, and `count` the number of points."""
        super().__init__()
        if STRIDE not in backbone.strides:
            raise UsageError(f"That backbone has no map at stride {STRIDE}. Choose another.")
        self._first = backbone.strides.index(STRIDE)
        channels = backbone.channels[self._first :]
        widths = [width if number < 2 else 2 * width for number in range(len(channels))]
        self.laterals = nn.LayerList(
            ConvNorm(own, wide, 1, activation=relu)
            for own, wide in zip(channels, widths, strict=True)
        )
        self.blends = nn.LayerList(
            ConvNorm(wide, narrow, 3, activation=relu)
            for wide, narrow in zip(widths, [width, *widths], strict=False)
        )
        biases = [_FIRST_HEAT] * count + [_FIRST_VISIBILITY] * count
        self.keypoints = detection.output_conv(width, 2 * count, 1, biases)

    def _through(
        self,
        features: Sequence[_Value],
        call: Callable[[nn.Layer, _Value], _Value],
        resize: Callable[[_Value, _Value], _Value],
    ) -> _Value:
        """The wiring, which is the same for tensors and for the CPU's maps."""
        x: _Value | None = None
        for number in reversed(range(len(self.laterals))):
            own = call(self.laterals[number], features[self._first + number])
            x = call(self.blends[number], own if x is None else own + resize(x, own))
        assert x is not None
        return call(self.keypoints, x)

    def forward(self, features: list[paddle.Tensor]) -> paddle.Tensor:
        if paddle.in_dynamic_mode() and fusing.applies(features[-1]):
            return self.fused([Map(feature) for feature in features]).nchw
        return self._through(features, lambda layer, x: layer(x), resized_to)

    def fused(self, features: list[Map]) -> Map:
        def resize(x: Map, finer: Map) -> Map:
            return resizing.resized(x, finer.nhwc.shape[1:3])

        return self._through(features, run, resize)


def _bells(places: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The cells around each place on one axis, and their shares, which add up to 1.

    A bell narrows near the map's edge, since the mean of a bell that is cut off lies too far in.
    """
    cells = np.floor(places).astype(np.int64)[:, None] + np.arange(-_REACH, _REACH + 1)
    sigmas = (np.minimum(places, length - places) / _EDGE_IN_SIGMAS).clip(_LEAST_SIGMA, _SIGMA)
    shares = np.exp(-0.5 * np.square((cells + 0.5 - places[:, None]) / sigmas[:, None]))
    shares *= (cells >= 0) & (cells < length)
    return cells.clip(0, length - 1), shares / shares.sum(axis=1, keepdims=True)


def _cells_of(box: np.ndarray) -> tuple[slice, slice]:
    left, top, right, bottom = (box / STRIDE).clip(0)
    return np.s_[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]


def _unknown_cells(
    samples: list[Sample], shape: tuple[int, ...], has_one_object: bool
) -> np.ndarray | None:
    """[N, points, rows, columns]: where a point may lie that nobody labelled, if there is any."""
    is_unknown = np.zeros(shape, bool)
    for own, sample in zip(is_unknown, samples, strict=True):
        boxes = sample.objects.boxes
        lacks = np.isnan(points_of(sample.objects, shape[1])[..., 0])
        reach = np.inf if has_one_object else _UNLABELLED_REACH
        margins = np.minimum(box_ops.sizes(boxes).max(axis=1, initial=1) * reach, max(sample.size))
        for row in np.flatnonzero(lacks.any(axis=1)):
            own[(lacks[row], *_cells_of(boxes[row] + margins[row] * np.array([-1, -1, 1, 1])))] = 1
        for box in sample.ignored:
            own[(slice(None), *_cells_of(box))] = True
        own[:] |= bool(sample.unannotated)  # The objects of those classes could be anywhere.
    return is_unknown if is_unknown.any() else None


def heat_targets(
    samples: list[Sample], images: np.ndarray, count: int, has_one_object: bool
) -> Targets:
    """The cells that hold a share of a point, which count through [N, points, rows, columns]."""
    rows, columns = (math.ceil(side / STRIDE) for side in images.shape[2:])
    points = np.concatenate([points_of(sample.objects, count) for sample in samples])
    owners = np.repeat(np.arange(len(samples)), [len(sample.objects) for sample in samples])
    shares = np.concatenate([sample.objects.shares for sample in samples])
    places = points[..., :2] / STRIDE
    is_on_map = (points[..., 2] > 0) & ((places >= 0) & (places <= (columns, rows))).all(axis=2)
    objects, numbers = np.nonzero(is_on_map)
    (xs, across), (ys, down) = map(_bells, places[is_on_map].T, (columns, rows))
    planes = (owners[objects] * count + numbers)[:, None, None]
    cells = ((planes * rows + ys[:, :, None]) * columns + xs[:, None]).ravel()
    masses = down[:, :, None] * across[:, None] * shares[objects, None, None]
    is_visible = np.repeat(points[is_on_map, 2] >= VISIBLE, (2 * _REACH + 1) ** 2)
    # A cell of mass 0 lets a batch without points run the same code as any.
    targets = {
        "heat_cells": np.append(cells, 0),
        "heat_masses": np.append(masses, 0),
        "heat_visible": np.append(is_visible, True),
    }
    is_unknown = _unknown_cells(samples, (len(samples), count, rows, columns), has_one_object)
    if is_unknown is not None:
        is_unknown.ravel()[cells] = False
        targets["heat_known"] = ~is_unknown
    return targets


def heat_losses(maps: paddle.Tensor, targets: Targets) -> dict[str, paddle.Tensor]:
    """The binary cross-entropies of the heat and of the visibility, for each labelled point."""
    heat, seen = paddle.split(maps.astype("float32"), 2, axis=1)
    cells, total = targets["heat_cells"], max(float(targets["heat_masses"].sum()), heat.shape[1])
    shares, against = losses.tensor(targets["heat_masses"] / total), softplus(heat)
    if "heat_known" in targets:
        against = against * losses.tensor(targets["heat_known"])
    is_visible = losses.tensor(targets["heat_visible"])
    return {
        "loss_heat": against.sum() / total - (losses.values_at(heat, cells) * shares).sum(),
        "loss_visible": (
            losses.cross_entropy(losses.values_at(seen, cells), is_visible) * shares
        ).sum(),
    }
