"""An exponential moving average of the weights."""

import contextlib
from collections.abc import Iterator

import paddle
from paddle import nn

from paddlekit.weights.state import State


class WeightAverage:
    def __init__(self, network: nn.Layer, decay: float) -> None:
        tensors = network.state_dict()
        self._live = {name: t for name, t in tensors.items() if paddle.is_floating_point(t)}
        self._average = {name: tensor.detach().clone() for name, tensor in self._live.items()}
        self._decay = decay

    def update(self, step: int) -> None:
        # Early on it follows closely, or a short run would end near its random start.
        share = 1 - min(self._decay, (1 + step) / (10 + step))
        with paddle.no_grad():
            for name, average in self._average.items():
                average.add_((self._live[name] - average).scale_(share))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """The network holds the average within the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        with paddle.no_grad():
            for name, live in self._live.items():
                held = live.detach().clone()
                paddle.assign(self._average[name], live)
                self._average[name] = held

    def state_dict(self) -> State:
        return {name: tensor.numpy() for name, tensor in self._average.items()}
