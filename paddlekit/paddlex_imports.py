"""Makes PaddleX's deep import paths, such as `cv.models.unet`, lead to our modules."""

import importlib
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

from paddlekit.paddlex_names import PATHS, why_absent

_PREFIX = "paddlekit."


class _PaddleXPaths:
    """An import finder and loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(_PREFIX):
            return None
        # `from package import name` discards an AttributeError's words, and then asks here.
        if reason := why_absent(name):
            raise ImportError(f"There is no {name}. {reason}", name=name)
        if name.removeprefix(_PREFIX) not in PATHS:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # Both names lead to the very same object, so that patching one patches the other.
        home = PATHS[module.__name__.removeprefix(_PREFIX)]
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + home)


def install() -> None:
    sys.meta_path.insert(0, _PaddleXPaths())
