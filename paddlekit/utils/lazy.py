"""Module attributes that are imported on first use."""

from collections.abc import Callable, Sequence
from typing import Any

from paddlekit.utils.checks import did_you_mean


def lazy_names(
    module: str, load: Callable[[], dict[str, Any]], present: Sequence[Any]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `present` are its public functions and modules."""

    def names() -> list[str]:
        return [*load(), *(item.__name__.rpartition(".")[2] for item in present)]

    def find(name: str) -> Any:
        if name == "__all__":
            return names()
        loaded = {} if name.startswith("_") else load()
        if name not in loaded:
            raise AttributeError(f"{module} has no {name!r}.{did_you_mean(name, loaded)}")
        return loaded[name]

    return find, names
