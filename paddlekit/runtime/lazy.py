"""Module attributes that are imported on first use."""

import importlib
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType

from paddlekit.paddlex.imports import why_absent
from paddlekit.runtime.checks import did_you_mean


def no_such_name(module: str, name: str, present: Iterable[str]) -> AttributeError:
    """Build the error for a missing name. It suggests a near name, or a PaddleX that has it."""
    hints = f"{did_you_mean(name, present)} {why_absent(f'{module}.{name}')}".rstrip()
    return AttributeError(f"module {module!r} has no attribute {name!r}.{hints}")


def forwarded_names(
    module: str, names: Sequence[str], source: ModuleType | None = None
) -> Callable[[str], object]:
    """Build a `__getattr__` that finds `names` in `source`, and explains any other name."""

    def find(name: str) -> object:
        if name not in names:
            raise no_such_name(module, name, names)
        return getattr(source, name)

    return find


def lazy_names(
    module: str,
    load: Callable[[], Mapping[str, object]] = dict,
    late_modules: Sequence[str] = (),
) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Build a facade's `__getattr__` and `__dir__`. They also give it its `__all__`.

    The facade publishes what it has imported so far. It also publishes what `load` returns and the
    modules that `late_modules` names, which are imported when a name is first looked up.
    """
    helpers = "TYPE_CHECKING", lazy_names.__name__, load.__name__
    present = [name for name in vars(sys.modules[module]) if name[0] != "_" and name not in helpers]

    def load_all() -> dict[str, object]:
        modules = {path.rpartition(".")[2]: importlib.import_module(path) for path in late_modules}
        return {**load(), **modules}

    def names() -> list[str]:
        return [*load_all(), *present]

    def find(name: str) -> object:
        if name == "__all__":
            return names()
        loaded = {} if name.startswith("_") else load_all()
        if name not in loaded:
            raise no_such_name(module, name, [*loaded, *present])
        return loaded[name]

    return find, names
