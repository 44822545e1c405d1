"""Has Paddle rewrite each method's source once for a trace, and not once for each layer.

Paddle's own cache goes by the bound method, so it never hits. That doubles a trace's time.
"""

import contextlib
import contextvars
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from paddle.jit.dy2static import program_translator

Function = Callable[..., Any]

_rewritten: contextvars.ContextVar[dict[Function, Function] | None] = contextvars.ContextVar(
    "rewritten", default=None
)
_paddles_own = program_translator._FUNCTION_CACHE.convert_with_cache


def _rewrite(function: Function) -> Function:
    """The result takes `self` as an argument, so it serves every instance."""
    known = _rewritten.get()
    if known is None or not inspect.ismethod(function):
        return _paddles_own(function)
    if function.__func__ not in known:
        known[function.__func__] = _paddles_own(function)
    return known[function.__func__]


program_translator._FUNCTION_CACHE.convert_with_cache = _rewrite


@contextlib.contextmanager
def rewriting_once() -> Iterator[None]:
    """Nothing is kept past it, since a rewritten method has a copy of its module's globals."""
    token = _rewritten.set({})
    try:
        yield
    finally:
        _rewritten.reset(token)
