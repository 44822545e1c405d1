"""Has Paddle rewrite each method's source once for a trace, and not once for each layer.

Paddle's own cache goes by the bound method, so it never hits. That doubles a trace's time.
"""

import contextlib
import inspect
from collections.abc import Callable, Iterator

from paddle.jit.dy2static import program_translator

Function = Callable[..., object]


@contextlib.contextmanager
def rewriting_once() -> Iterator[None]:
    """Replace a method of Paddle's private cache for the length of one trace.

    A Paddle without that method traces as usual, and so does a trace within another. Nothing is
    kept afterwards, since a rewritten method holds a copy of its module's globals.
    """
    cache = getattr(program_translator, "_FUNCTION_CACHE", None)
    paddles_own = getattr(cache, "convert_with_cache", None)
    if cache is None or not inspect.ismethod(paddles_own):
        yield
        return
    rewritten: dict[Function, Function] = {}

    def rewrite(function: Function) -> Function:
        # The result takes `self` as an argument, so it serves every instance of the class.
        if not inspect.ismethod(function):
            return paddles_own(function)
        if function.__func__ not in rewritten:
            rewritten[function.__func__] = paddles_own(function)
        return rewritten[function.__func__]

    cache.convert_with_cache = rewrite
    try:
        yield
    finally:
        vars(cache).pop("convert_with_cache", None)
