"""A sample that lies all over a list, without chance."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")


def spread_over(items: Sequence[Item], count: int) -> list[Item]:
    """Up to `count` items, evenly spaced, since neighbours are often photos of one thing."""
    places = np.linspace(0, len(items) - 1, min(count, len(items)))
    return [items[place] for place in np.rint(places).astype(int).tolist()]
