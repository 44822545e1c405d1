"""Module attributes that are imported on first use."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from paddlekit.paddlex.imports import why_absent
from paddlekit.runtime.checks import did_you_mean


def no_such_name(module: str, name: str, present: Iterable[str]) -> AttributeError:
    """The error, with the nearest name, and with the PaddleX that has this one if any does."""
    hints = f"{did_you_mean(name, present)} {why_absent(f'{module}.{name}')}".rstrip()
    return AttributeError(f"module {module!r} has no attribute {name!r}.{hints}")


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
            raise no_such_name(module, name, loaded)
        return loaded[name]

    return find, names
