"""The hooks that round a layer's input or output, and keep its range in the layer's state."""

import math

import numpy as np
import paddle
from paddle import Tensor, nn
from paddle.autograd import PyLayerContext

from paddlekit.errors import UsageError
from paddlekit.nn.cpu import fusing, kernels, onednn, rounding
from paddlekit.nn.cpu.fusing import Map
from paddlekit.structures.int8 import STEPS, Grid

Limits = tuple[float, float]
NO_LIMITS: Limits = -math.inf, math.inf
_TENSORS = Tensor, paddle.pir.Value
_COVERED = 0.9  # of the images, none of whose values a range cuts off


def _suits_kernel(x: Tensor) -> bool:
    """Only the CPU's kernels make bfloat16."""
    return x.dtype == paddle.bfloat16 or fusing.applies(x, x.ndim)


class _StraightThrough(paddle.autograd.PyLayer):
    """The gradient passes the rounding as it is, but not where a value was out of range."""

    @staticmethod
    def forward(ctx: PyLayerContext, x: Tensor, grid: Grid, by_kernel: bool) -> Tensor:
        ctx.grid, ctx.by_kernel = grid, by_kernel
        ctx.save_for_backward(x := onednn.dense(x))
        if by_kernel:
            return rounding.rounded(x, grid)
        steps = (x.astype("float32") / grid.scale).round()
        return (steps.clip(-grid.zero_point, STEPS - grid.zero_point) * grid.scale).astype(x.dtype)

    @staticmethod
    def backward(ctx: PyLayerContext, gradient: Tensor) -> Tensor:
        (x,), (low, high) = ctx.saved_tensor(), ctx.grid.bounds
        middle, reach = (low + high) / 2, (high - low + ctx.grid.scale) / 2
        if ctx.by_kernel:
            return rounding.within(x, middle, reach, gradient)
        return gradient * ((x - middle).abs() <= reach).astype(gradient.dtype)


def extremes_of(x: Tensor) -> np.ndarray:
    """The least and the greatest value of each image, as [2, images]."""
    if not _suits_kernel(x):
        rows = x.detach().reshape([x.shape[0], -1]).astype("float32")
        return paddle.stack([rows.min(1), rows.max(1)]).numpy()
    exact = onednn.dense(kernels.cast(x.detach(), paddle.float32))
    values = onednn.view(exact).reshape(x.shape[0], -1)
    return np.stack([values.min(1), values.max(1)])


def rounded(x: Tensor, grid: Grid) -> Tensor:
    return _StraightThrough.apply(x, grid, _suits_kernel(x))


def grid_for(low: float, high: float, reach: float) -> Grid:
    """`reach` is the share of the largest magnitude that the grid still covers."""
    bound = reach * max(-low, high)
    return Grid.covering(max(low, -bound), min(high, bound))


class ElementwiseHook:
    """A hook before or after a layer, which changes each value of its input or of its output."""

    def apply(self, layer: nn.Layer, x: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, layer: nn.Layer, inputs: tuple[Tensor, ...], *output: object) -> object:
        if not output:
            return self.apply(layer, inputs[0]), *inputs[1:]
        return self.apply(layer, output[0]) if isinstance(output[0], _TENSORS) else None


class Clipping(ElementwiseHook):
    """Stands for a rounding in a float export, where it marks the place for the int8 one."""

    def __init__(self, grid: Grid) -> None:
        self._bounds = grid.bounds

    def apply(self, layer: nn.Layer, x: Tensor) -> Tensor:
        return paddle.clip(x, *self._bounds)


class DynamicRounding(ElementwiseHook):
    """Rounds each tensor within its own range."""

    def _grid_for(self, layer: nn.Layer, x: Tensor) -> Grid | None:
        lows, highs = extremes_of(x)
        low, high = float(lows.min()), float(highs.max())
        return Grid.of_each_input(low, high) if math.isfinite(high - low) else None

    def apply(self, layer: nn.Layer, x: Tensor) -> Tensor:
        if not paddle.in_dynamic_mode():
            raise UsageError("A quantization-aware network can't be compiled. Use compile=False.")
        grid = None if 0 in x.shape else self._grid_for(layer, x)
        return x if grid is None else rounded(x, grid)

    def fused(self, layer: nn.Layer, x: Map) -> Map:
        if x.is_nhwc:
            return Map(nhwc=self.apply(layer, x.nhwc))
        return Map(self.apply(layer, x.nchw))


class Rounding(DynamicRounding):
    """Rounds by the layer's buffer of that `name`, which holds the arguments of `grid_for`.

    Values past the `limits` all mean the same to what follows, so no steps are spent on them.
    """

    def __init__(self, name: str, limits: Limits) -> None:
        self.name, self._limits = name, limits
        self._seen: list[np.ndarray] | None = None
        self._is_calibrating = False

    def grid(self, layer: nn.Layer) -> Grid:
        return grid_for(*layer._buffers[self.name].numpy().tolist())

    def _grid_for(self, layer: nn.Layer, x: Tensor) -> Grid | None:
        # What frozen layers give keeps its range, since it may come from a cache.
        if self._seen is not None and (self._is_calibrating or not x.stop_gradient):
            self._seen.append(extremes_of(x))
        return None if self._is_calibrating else self.grid(layer)

    def observe(self, is_calibrating: bool = False) -> None:
        """Note the values that pass from now on. While it calibrates, they are not rounded."""
        self._seen, self._is_calibrating = [], is_calibrating

    def update(self, layer: nn.Layer, share: float) -> None:
        """Stop observing, and move the range by that share towards what was seen."""
        seen, self._seen, self._is_calibrating = self._seen, None, False
        if not seen or not np.isfinite(extremes := np.concatenate(seen, axis=1)).all():
            return
        wanted = np.quantile(extremes[0], 1 - _COVERED), np.quantile(extremes[1], _COVERED)
        values = layer._buffers[self.name].numpy()
        values[:2] += share * (np.clip(wanted, *self._limits) - values[:2])
        layer._buffers[self.name].set_value(values)

    def set_reach(self, layer: nn.Layer, reach: float) -> None:
        low, high, _ = layer._buffers[self.name].numpy()
        layer._buffers[self.name].set_value(np.array([low, high, reach], np.float32))
