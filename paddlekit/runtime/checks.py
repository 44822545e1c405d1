"""Argument checks whose messages name the argument and what it takes."""

import difflib
import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real

from paddlekit.errors import UsageError


def whole_number(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
    return int(value)


def number(name: str, value: object, low: float = 0.0, high: float = math.inf) -> float:
    found = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not math.isfinite(found) or not low <= found <= high:
        span = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise UsageError(f"{name} must be a number {span}, not {value!r}.")
    return found


def size_pair(name: str, value: object, minimum: int = 1) -> list[int]:
    """Return [width, height], from such a pair or from one number that stands for both."""
    sides = list(value) if isinstance(value, list | tuple) else [value] * 2
    if len(sides) != 2:
        raise UsageError(f"{name} must be a number or [width, height], not {value!r}.")
    return [whole_number(name, side, minimum) for side in sides]


def one_of(name: str, value: object, choices: Collection[str]) -> str:
    """Return the choice that `value` spells, in upper or lower case, or raise UsageError."""
    for choice in choices:
        if isinstance(value, str) and value.lower() == choice.lower():
            return choice
    raise UsageError(
        f"{name} can't be {value!r}.{did_you_mean(str(value), choices)} "
        f"The choices are {', '.join(choices)}."
    )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lowercase, n=1)
    return f" Did you mean {by_lowercase[close[0]]!r}?" if close else ""


def counted(count: int, noun: str) -> str:
    plural = noun + ("es" if noun.endswith(("s", "x")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def first_few(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return separator.join(texts[:limit]) + rest
