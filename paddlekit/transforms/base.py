"""What a transform is, and the chain that runs them."""

import contextlib
import copy
import inspect
import random
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from paddlekit.core.images import ImageSource, read_image, source_name
from paddlekit.core.sample import Sample
from paddlekit.errors import PaddlekitError, UsageError
from paddlekit.utils import checks, logging
from paddlekit.utils.plain import to_plain

MODES = ("train", "eval", "test", "quant")


class Transform:
    """One step. It takes all its random numbers from `rng`, and moves targets with the image."""

    white_level: float | None = None
    """The pixel value that this step takes as full scale, if it has an opinion."""

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} must define apply(sample, rng)")

    def arguments(self) -> dict[str, Any]:
        """The constructor's arguments, for model.yml."""
        return {
            name: to_plain(getattr(self, name)) for name in inspect.signature(type(self)).parameters
        }


class Arrange(Transform):
    """Marks the end of a chain. The loader lays out the batch, so only direct calls use it."""

    def __init__(self, mode: str | None = None) -> None:
        self.mode = checks.one_of("mode", mode, MODES)

    def apply(self, sample: Sample, rng: np.random.Generator) -> Sample:
        return sample


Step = Transform | Callable[..., Any]


def global_rng() -> np.random.Generator:
    """A generator for direct calls, which `numpy.random.seed` governs as it did in PaddleX."""
    return np.random.default_rng(np.random.randint(2**31 - 1))


class Chain:
    """Decodes an image and runs steps on it. Each task's `Compose` adds its calling convention."""

    to_rgb = True

    def __init__(self, transforms: Sequence[Step]) -> None:
        self.transforms = _checked_steps(transforms)
        self.input_channel = 3

    def add_augmenters(self, augmenters: Sequence[Step]) -> None:
        """Put `augmenters` before the present steps."""
        self.transforms = _checked_steps(augmenters) + self.transforms

    def copy(self) -> "Chain":
        duplicate = copy.copy(self)
        duplicate.transforms = list(self.transforms)
        return duplicate

    def load(self, source: ImageSource, rng: np.random.Generator, **targets: Any) -> Sample:
        """Decode `source` and transform it with its targets."""
        image = read_image(source, self.input_channel)
        if self.to_rgb and self.input_channel == 3:
            image = image[..., ::-1]
        if image.dtype == np.uint16 and self._expects_8_bits():
            logging.warning_once(
                "16-bit images are scaled from 0..65535 to 0..255. To keep their own range, "
                "set Normalize's max_val."
            )
            image = image.astype(np.float32) / 257
        sample = Sample.of(image, source_name(source), **targets)
        for step in self.transforms:
            try:
                sample = self._run_step(step, sample, rng)
            except Exception as error:
                _add_context(error, f"in {step_name(step)}, on {sample.name}")
                raise
        return sample

    def _expects_8_bits(self) -> bool:
        levels = (getattr(step, "white_level", None) for step in self.transforms)
        return any(level == 255 for level in levels)

    def _run_step(self, step: Step, sample: Sample, rng: np.random.Generator) -> Sample:
        if isinstance(step, Transform) and not _has_users_call(step):
            return step.apply(sample, rng)
        return _call_users_step(step, sample, rng)


def step_name(step: Step) -> str:
    return getattr(step, "__name__", type(step).__name__)


def _checked_steps(steps: Sequence[Step]) -> list[Step]:
    if not isinstance(steps, list | tuple) or not steps:
        raise UsageError(f"Transforms must be a list with at least one step, not {steps!r}.")
    for step in steps:
        if isinstance(step, type):
            raise UsageError(f"{step.__name__} is a class. Write {step.__name__}() to make a step.")
        if not isinstance(step, Transform) and not callable(step):
            raise UsageError(f"{step!r} is neither a transform nor a function of an image.")
    return list(steps)


def _has_users_call(step: Transform) -> bool:
    """Whether a subclass does its work in `__call__`, as PaddleX's transforms did."""
    return callable(step) and not type(step).__call__.__module__.startswith("paddlekit.")


def _add_context(error: Exception, context: str) -> None:
    """Say where it happened, while the caller still gets the very exception that was raised."""
    if isinstance(error, OSError) and error.strerror:
        error.strerror = f"{error.strerror} ({context})"
    elif not error.args or (len(error.args) == 1 and isinstance(error.args[0], str)):
        error.args = (f"{''.join(error.args)} ({context})".strip(),)
    if context not in str(error) and not isinstance(error, PaddlekitError):
        logging.warning(f"{type(error).__name__} {context}")


_global_random_lock = threading.RLock()


@contextlib.contextmanager
def _seeded_globals(rng: np.random.Generator) -> Iterator[None]:
    """Users' steps draw from `random` and `numpy.random`. Tie those to the sample's seed."""
    seed = int(rng.integers(2**32))
    with _global_random_lock:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _takes_label(step: Callable[..., Any]) -> bool:
    try:
        parameters = list(inspect.signature(step).parameters.values())
    except ValueError:  # built-in functions have no signature
        return False
    if len(parameters) < 2 or parameters[1].kind is not parameters[1].POSITIONAL_OR_KEYWORD:
        return False
    return parameters[1].name == "label" or parameters[1].default is parameters[1].empty


def _call_users_step(step: Any, sample: Sample, rng: np.random.Generator) -> Sample:
    """Run `step(image)` or PaddleX's `step(image, label)`, on a float32 copy."""
    image = np.array(sample.image, np.float32, order="C")
    with _seeded_globals(rng):
        result = step(image, sample.label) if _takes_label(step) else step(image)
    image, *rest = result if isinstance(result, tuple) and result else (result,)
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or image.size == 0:
        found = image.shape if isinstance(image, np.ndarray) else type(image).__name__
        raise UsageError(f"A step must return an HWC array or (array, label), not {found}.")
    image = image.reshape(*image.shape[:2], -1)
    return replace(sample, image=image, label=rest[0] if rest else sample.label)
