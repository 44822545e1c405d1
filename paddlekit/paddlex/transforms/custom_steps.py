"""Calls a step that a user wrote as a function, as PaddleX's `Compose` does."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from paddlekit.errors import UsageError
from paddlekit.structures.sample import Sample


def takes_targets(step: Callable[..., object], second_name: str) -> bool:
    """Whether a user's step wants more than the image, as PaddleX's steps did."""
    try:
        parameters = list(inspect.signature(step).parameters.values())
    except ValueError:  # built-in functions have no signature
        return False
    if len(parameters) < 2 or parameters[1].kind is not parameters[1].POSITIONAL_OR_KEYWORD:
        return False
    return parameters[1].name == second_name or parameters[1].default is parameters[1].empty


def call_on_copy(
    step: Callable[..., object], sample: Sample, *targets: object
) -> tuple[np.ndarray, list[Any]]:
    """Run a user's step on a float32 copy. Return its image and its other values."""
    result = step(np.array(sample.image, np.float32, order="C"), *targets)
    image, *rest = result if isinstance(result, tuple) and result else (result,)
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3) or image.size == 0:
        found = image.shape if isinstance(image, np.ndarray) else type(image).__name__
        raise UsageError(f"A step must return an HWC array, alone or first, not {found}.")
    return image.reshape(*image.shape[:2], -1), rest
