"""Checks for the options' values. Each takes a name and a value, and gives the value to use."""

import math
import os
from collections.abc import Callable
from typing import get_args

from paddlekit.errors import UsageError
from paddlekit.options.kinds import OptimizerName
from paddlekit.runtime import checks

Check = Callable[[str, object], object]


def whole(least: int = 1) -> Check:
    return lambda name, value: checks.whole_number(name, value, least)


def number(low: float = 0.0, high: float = math.inf) -> Check:
    return lambda name, value: checks.number(name, value, low, high)


def choice(literal: object) -> Check:
    return lambda name, value: checks.one_of(name, value, get_args(literal))


def unless(other: str | None, check: Check) -> Check:
    """Extend `check` so that it lets the value `other` pass too."""
    return lambda name, value: (
        value
        if value is other or (isinstance(value, str) and value == other)
        else check(name, value)
    )


def switch(name: str, value: object) -> bool:
    if value not in (True, False):
        raise UsageError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def path(name: str, value: object) -> object:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} must be a path, not {value!r}.")
    return value


def as_list(name: str, value: object) -> list[object]:
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple | range) else [value]


def epochs(name: str, value: object) -> list[float]:
    return sorted(checks.number(name, epoch) for epoch in as_list(name, value))


def prefixes(name: str, value: object) -> list[str]:
    if not all(isinstance(prefix, str) for prefix in as_list(name, value)):
        raise UsageError(f"{name} takes name prefixes such as 'backbone', not {value!r}.")
    return [str(prefix) for prefix in as_list(name, value) if prefix != "none"]


def optimizer(name: str, value: object) -> object:
    """Check an optimizer's name. A user's own optimizer is checked when training starts."""
    is_name = value is None or isinstance(value, str)
    return choice(OptimizerName)(name, value or "momentum") if is_name else value


def anything(name: str, value: object) -> object:
    """Accept every value of an option that is checked where it is used."""
    return value
