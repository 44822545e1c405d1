"""JSON that is written as its items come."""

import json
from collections.abc import Iterator

from paddlekit.errors import PaddlekitError


def json_pieces(value: object) -> Iterator[str]:
    """An iterator becomes a list, which is closed even if Ctrl-C or one of our errors ends it."""
    if not isinstance(value, Iterator):
        yield f"{json.dumps(value)}\n"
        return
    opening = "["
    try:
        for item in value:
            yield opening + json.dumps(item)
            opening = ",\n"
    except (PaddlekitError, KeyboardInterrupt):
        yield "" if opening == "[" else "]\n"
        raise
    yield "[]\n" if opening == "[" else "]\n"
