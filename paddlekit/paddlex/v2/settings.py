"""Lets a script set `log_level` and `pretrain_dir` on `paddlekit.v2`, as on the package itself."""

import sys
from types import ModuleType

_SHARED = ("log_level", "pretrain_dir", "env_info")


class _Sharing(ModuleType):
    def __getattribute__(self, name: str) -> object:
        if name in _SHARED:
            return getattr(sys.modules["paddlekit"], name)
        return super().__getattribute__(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _SHARED:
            setattr(sys.modules["paddlekit"], name, value)
        else:
            super().__setattr__(name, value)


def share_settings(module: str) -> None:
    sys.modules[module].__class__ = _Sharing
