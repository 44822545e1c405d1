"""Lets functions with different signatures share the text of one docstring."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)
Function = TypeVar("Function", bound=Callable[..., object])

_ARGS = re.compile(r"^Args:\n((?:    .*\n)+)\n", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+): (.*\n(?:        .*\n)*)", re.MULTILINE)


def documented_like(source: object, **renamed: str) -> Callable[[Function], Function]:
    """A decorator that completes a function's docstring from that of the function `source`.

    A function without a docstring takes the whole text, as editors do for an inherited method. A
    function with its own docstring takes only the entries of `Args` that it lacks. Either way,
    `Args` lists just its own parameters. `renamed` maps a parameter to its name in `source`.
    """

    def decorate(function: Function) -> Function:
        shared = inspect.cleandoc(source.__doc__ or "")
        if section := _ARGS.search(shared):
            text = inspect.cleandoc(function.__doc__ or shared)
            entries = dict(_ENTRY.findall(section[1] + "".join(_ARGS.findall(text))))
            names = [name for name in inspect.signature(function).parameters if name != "self"]
            lines = "".join(f"    {name}: {entries[renamed.get(name, name)]}" for name in names)
            function.__doc__ = _ARGS.sub("", text).replace("Example:", f"Args:\n{lines}\nExample:")
        return function

    return decorate


def documented_by(source: type, **renamed: str) -> Callable[[Class], Class]:
    """A class decorator that applies `documented_like` to each method that `source` also has."""

    def decorate(kind: Class) -> Class:
        for name, method in vars(kind).items():
            if inspect.isfunction(method) and hasattr(source, name):
                documented_like(getattr(source, name), **renamed)(method)
        return kind

    return decorate
