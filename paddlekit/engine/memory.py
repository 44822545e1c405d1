"""Finds out before the first step whether training fits in memory, and shrinks it if allowed."""

import contextlib
import dataclasses
import gc
from collections.abc import Iterator

import paddle

from paddlekit.data.loading.loader import TrainLoader
from paddlekit.engine.group import Group
from paddlekit.engine.updates import Updater
from paddlekit.errors import OutOfMemoryError
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import logging, memory

_OPTIMIZER_COPIES = 2  # Adam's two moments, which it allocates only at its first step
_LEAST_FOR_BATCH_NORM = 2


class BatchTooLargeError(OutOfMemoryError):
    """Raised on every rank, before anything has been learned."""


def tries_largest_batch(device: str) -> bool:
    """A GPU refuses what does not fit. On a CPU the system swaps or kills instead."""
    return device != "cpu"


def advice(settings: TrainSettings, ranks: int) -> str:
    size, smaller_images = settings.train_batch_size, "use smaller images (--image-size)"
    if size == ranks:
        return f"Training does not fit in memory with one image a device: {smaller_images}."
    halved = _halved(settings, ranks)
    return (
        f"A batch of {size} does not fit in memory. Pass --batch-size {halved.train_batch_size} "
        f"--accumulate-steps {halved.accumulate_steps} (in a model's train(), train_batch_size "
        f"and accumulate_steps), or {smaller_images}."
    )


@contextlib.contextmanager
def before_learning(settings: TrainSettings, group: Group) -> Iterator[None]:
    """If any rank runs out of memory in the block, all raise BatchTooLargeError after it."""
    cause = None
    try:
        yield
    except Exception as error:
        if not memory.is_out_of_memory(error):
            raise
        cause = error
    group.meet_after_startup()
    if group.total([cause is not None])[0]:
        raise BatchTooLargeError(advice(settings, group.world_size)) from cause


def try_largest_batch(updater: Updater, loader: TrainLoader) -> None:
    shapes = [parameter.shape for parameter in updater.optimizer.parameters.values()]
    has_state = bool(updater.optimizer.inner._accumulators)
    ballast = [paddle.empty(shape) for shape in shapes * (0 if has_state else _OPTIMIZER_COPIES)]
    updater.try_out(loader.largest_batch())
    del ballast


def _halved(settings: TrainSettings, ranks: int) -> TrainSettings:
    each = -(-settings.train_batch_size // ranks // 2)
    return dataclasses.replace(
        settings, train_batch_size=each * ranks, accumulate_steps=2 * settings.accumulate_steps
    )


def smaller_batch(settings: TrainSettings, ranks: int, learns_bn: bool) -> TrainSettings | None:
    """Halve the batch and double the accumulation. None if that is off or would harm BatchNorm."""
    least = _LEAST_FOR_BATCH_NORM if learns_bn else 1
    if not settings.shrink_batch or settings.train_batch_size // ranks <= least:
        return None
    halved = _halved(settings, ranks)
    logging.warning(
        f"A batch of {settings.train_batch_size} does not fit in memory, so each update "
        f"accumulates {halved.accumulate_steps} batches of {halved.train_batch_size}."
    )
    return halved


def release() -> None:
    """Free what a failed attempt left, before the next."""
    gc.collect()
    if paddle.device.is_compiled_with_cuda():
        paddle.device.cuda.empty_cache()
