"""Lets methods with different signatures share the text of one docstring."""

import inspect
import re
from collections.abc import Callable
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_ARGS = re.compile(r"^Args:\n((?:    .*\n)+)\n", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+): (.*\n(?:        .*\n)*)", re.MULTILINE)


def documented_by(source: type, **renamed: str) -> Callable[[Class], Class]:
    """A class decorator that documents each method from the method of that name in `source`.

    A method without a docstring takes the whole text, as editors do for an inherited method. A
    method with its own docstring takes only the entries of `Args` that it lacks. Either way, `Args`
    lists just the method's parameters. `renamed` maps a parameter to its name in `source`.
    """

    def decorate(kind: Class) -> Class:
        for name, method in vars(kind).items():
            shared = inspect.cleandoc(getattr(source, name, object).__doc__ or "")
            if not inspect.isfunction(method) or not (section := _ARGS.search(shared)):
                continue
            text = inspect.cleandoc(method.__doc__ or shared)
            entries = dict(_ENTRY.findall(section[1] + "".join(_ARGS.findall(text))))
            parameters = list(inspect.signature(method).parameters)[1:]
            lines = "".join(f"    {p}: {entries[renamed.get(p, p)]}" for p in parameters)
            method.__doc__ = _ARGS.sub("", text).replace("Example:", f"Args:\n{lines}\nExample:")
        return kind

    return decorate
