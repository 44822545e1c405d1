"""A network as a train or test program, eager or compiled."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle import nn

from paddlekit.nn.cpu import fusing
from paddlekit.nn.tracing_cache import rewriting_once
from paddlekit.runtime import cpu
from paddlekit.runtime.threads import on_steady_thread


class Decoded(nn.Layer):
    """A network followed by `decode`, with the one-argument `forward` that tracing needs."""

    def __init__(self, network: nn.Layer, decode: Callable[[Any], Any] | None = None) -> None:
        super().__init__()
        self.network = network
        self.decode = decode

    def forward(self, image: paddle.Tensor) -> Any:
        outputs = self.network(image)
        return outputs if self.decode is None else self.decode(outputs)


def image_spec(channels: int, fixed_shape: list[int] | None, batch: int | None = None) -> list[Any]:
    """Free batch and image sizes, so that a new shape is not traced again."""
    width, height = fixed_shape or (None, None)
    return [paddle.static.InputSpec([batch, channels, height, width], "float32", "image")]


def use_all_cores() -> None:
    """Paddle starts with one thread. The setting is per calling thread."""
    if cpu.tuning_enabled() or cpu.requested_threads():
        paddle.base.core.set_num_threads(cpu.usable_cores())
        cpu.set_onednn_threads(cpu.usable_cores())


def _layers_in(layer: nn.Layer) -> Iterator[nn.Layer]:
    """`sublayers` takes longer than a small network's prediction."""
    waiting, seen = [layer], {id(None)}
    while waiting:
        if id(layer := waiting.pop()) not in seen:
            seen.add(id(layer))
            waiting.extend(reversed(layer._sub_layers.values()))
            yield layer


@contextlib.contextmanager
def in_mode(layer: nn.Layer, training: bool) -> Iterator[None]:
    """Put every sublayer in one mode, then each back in its own."""
    changed = [vars(sublayer) for sublayer in _layers_in(layer) if sublayer.training != training]
    tracer = paddle.base.framework._dygraph_tracer()
    tracer_mode, tracer._train_mode = tracer._train_mode, training
    for attributes in changed:
        attributes["training"] = training
    try:
        yield
    finally:
        tracer._train_mode = tracer_mode
        for attributes in changed:
            attributes["training"] = not training


@contextlib.contextmanager
def on_device(device: str) -> Iterator[None]:
    """Make new tensors on `device`."""
    previous = paddle.get_device()
    if previous != device:
        paddle.set_device(device)
    try:
        yield
    finally:
        if previous != device:
            paddle.set_device(previous)


def device_of(network: nn.Layer) -> str:
    parameters = (p for layer in _layers_in(network) for p in layer._parameters.values())
    place = next((parameter.place for parameter in parameters if parameter is not None), None)
    return f"gpu:{place.gpu_device_id()}" if place is not None and place.is_gpu_place() else "cpu"


class Program:
    """Call it with an NCHW batch. It shares the network's parameters."""

    def __init__(self, layer: Decoded, training: bool, input_spec: list[Any] | None = None) -> None:
        """With an `input_spec`, the layer is compiled."""
        self.layer, self.training, self.compiled = layer, training, input_spec is not None
        self._input_spec = input_spec
        if self.compiled:
            paddle.jit.to_static(layer, input_spec=input_spec, full_graph=True, backend=None)

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Its device and mode, also for layers that a loss runs, such as an R-CNN's heads."""
        use_all_cores()
        with (
            on_device(device_of(self.layer)),
            in_mode(self.layer, self.training),
            paddle.set_grad_enabled(self.training),
        ):
            yield

    def __call__(self, images: Any) -> Any:
        # A compiled layer is traced in its first call.
        with self.active(), rewriting_once() if self.compiled else contextlib.nullcontext():
            return self.layer(images if paddle.is_tensor(images) else paddle.to_tensor(images))

    def traced_anew(self) -> "Program":
        """The same program, which if compiled is traced again in its first call.

        Tracing writes the casts of mixed precision into the graph, and Paddle reuses that graph
        whatever `auto_cast` says later.
        """
        layer = Decoded(self.layer.network, self.layer.decode)
        return Program(layer, self.training, self._input_spec)

    def raw_for_testing(self) -> "Program":
        """The same network in test mode, with the outputs that a loss takes."""
        return Program(Decoded(self.layer.network), False, self._input_spec)

    def run(
        self, images: np.ndarray, prepared: fusing.PackedWeights | None = None
    ) -> list[np.ndarray]:
        """As a runner for the prediction pipeline. `prepared` is for weights that can't change."""

        def work() -> list[np.ndarray]:
            with fusing.constant_weights(prepared):
                return [output.numpy() for output in self(images)]

        return on_steady_thread(work)


class Programs(NamedTuple):
    """`train` gives the raw outputs that the loss takes. `test` gives what an export gives."""

    train: Program
    test: Program
