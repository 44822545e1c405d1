"""Quantization-aware training: the first ranges of a network, and their moving average."""

import contextlib

import numpy as np
import paddle

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine import freezing
from paddlekit.engine.hooks import Hook, Run
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import UsageError
from paddlekit.inference.export_graph import graph_for
from paddlekit.nn import branches
from paddlekit.nn.programs import device_of, on_device
from paddlekit.nn.quantization import network
from paddlekit.nn.quantization.placing import choose_roundings
from paddlekit.options.settings import TrainSettings
from paddlekit.pruning.ranking import estimate_statistics
from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted

_CALIBRATION_IMAGES, _PROBE_IMAGES = 32, 16
# Observing takes a pass over every activation, so it is done in one step out of so many.
_INTERVAL, _SHARE = 8, 0.3
_FIXED_FROM = 0.75  # of the run, so that the weights settle on the ranges that will ship


def _settle_batch_norm(
    model: Trainable, dataset: Dataset, settings: TrainSettings, size: int
) -> None:
    """New layers have no statistics yet, and without them would show the wrong ranges."""
    loader = model.build_train_data_loader(
        dataset, size, seed=settings.seed or 0, settings=settings
    )
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(paddle.set_rng_state, paddle.get_rng_state())
        cleanup.callback(loader.close)
        cleanup.enter_context(freezing.adjusted(model.net, settings.freeze, False, False))
        paddle.seed((settings.seed or 0) % 2**31 + 1)  # for dropout
        estimate_statistics(model, cleanup.enter_context(contextlib.closing(loader.batches(0))))


def make_aware(model: Trainable, dataset: Dataset, settings: TrainSettings, ranks: int) -> None:
    """Give the network its roundings, calibrated on `dataset`."""
    if freezing.has_batch_norm(model.net) and not (settings.freeze_bn or model.frozen_bn):
        _settle_batch_norm(model, dataset, settings, settings.train_batch_size // ranks)
    if branches.has_branches(model.net):
        if isinstance(settings.optimizer, paddle.optimizer.Optimizer):
            raise UsageError(
                "quant_aware merges branches whose parameters this optimizer holds. Pass its "
                "name, or a function that makes it from a list of parameters."
            )
        with on_device(device_of(model.net)):
            branches.merge_branches(model.net)
    program, rng = model.build_program(compile=False).test, np.random.default_rng(settings.seed)
    transforms = model.arrange_transforms(dataset.transforms, "train")
    indices = dataset.order(rng)[:_CALIBRATION_IMAGES].tolist()
    samples = (dataset.load(index, transforms, rng, 1) for index in indices)
    images = [model.collate([sample], rng, None).images for sample in samples]
    is_exact = graph_for(model.pipeline().decoder).needs_exact_last_layer
    if not (names := choose_roundings(program, images[:_PROBE_IMAGES], is_exact)):
        raise UsageError("This network has no Conv2D or Linear layer to quantize.")
    model.add_roundings(names)
    ranged, prefixes = network.ranged(model.net), {own: n for n, own in model.net.named_sublayers()}
    for layer, rounding in ranged:
        rounding.set_reach(layer, names[f"{prefixes[layer]}.{rounding.name}"])
        rounding.observe(is_calibrating=True)
    try:
        for image in images if ranged else ():
            program(image)
    finally:
        for layer, rounding in ranged:
            rounding.update(layer, 1.0)
    layers = counted(sum(name.endswith(network.WEIGHT) for name in names), "layer")
    logging.info(f"Quantization-aware: {layers} compute as they will in int8.")


class MovingRanges(Hook):
    """Lets each range follow its activations. The ranges are in the weights, so it has no state."""

    every_rank = True

    def before_train(self, trainer: Run) -> None:
        self._ranged = network.ranged(trainer.model.net)
        self._observe_if_due(trainer)

    def _observe_if_due(self, trainer: Run) -> None:
        step = trainer.progress.step
        if step % _INTERVAL == 0 and step < _FIXED_FROM * trainer.total_steps:
            for _, rounding in self._ranged:
                rounding.observe()

    def _update(self, share: float) -> None:
        for layer, rounding in self._ranged:
            rounding.update(layer, share)

    def after_step(self, trainer: Run, values: dict[str, float]) -> None:
        self._update(_SHARE)
        self._observe_if_due(trainer)

    def after_train(self, trainer: Run) -> None:
        self._update(0.0)
