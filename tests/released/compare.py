"""Finds what a later snapshot has lost or changed. Additions are no fault."""

import math
from typing import NamedTuple

_GROWING = {"actions", "bases", "choices", "keys", "negations", "spellings"}


class _Signature(NamedTuple):
    positional: list[str]
    by_keyword: set[str]
    defaults: dict[str, str]
    collects: set[str]  # '*' and '**'


def _parse(words):
    signature, is_positional = _Signature([], set(), {}, set()), True
    for word in words:
        name, equals, default = word.partition("=")
        if name == "/":
            signature.by_keyword.clear()
        elif name.startswith("*"):
            is_positional = False
            if name != "*":
                signature.collects.add("*" * name.count("*"))
        else:
            signature.by_keyword.add(name)
            if is_positional:
                signature.positional.append(name)
            if equals:
                signature.defaults[name] = default
    return signature


def _parameter_faults(before, after):
    old, new = _parse(before), _parse(after)
    renamed = dict(zip(old.positional, new.positional, strict=False))
    for position, name in enumerate(old.positional, 1):
        if name not in renamed or (name in old.by_keyword and renamed[name] != name):
            yield f"`{name}` is no longer parameter {position}"
    renamed = {name: other for name, other in renamed.items() if name not in old.by_keyword}
    for name in sorted(old.by_keyword - new.by_keyword):
        yield f"`{name}` can't be passed by name"
    for name, default in old.defaults.items():
        if (now := new.defaults.get(renamed.get(name, name), "gone")) != default:
            yield f"the default of `{name}` was {default}, and is {now}"
    known = {*old.by_keyword, *renamed.values()}
    for name in sorted({*new.positional, *new.by_keyword} - known - new.defaults.keys()):
        yield f"`{name}` is new and required"
    for stars in sorted(old.collects - new.collects):
        yield f"it no longer takes {stars}"
    if "*" in old.collects and len(new.positional) > len(old.positional):
        yield "a parameter takes what went to *"


def _faults(old, new):
    for key, was in old.items():
        now = new.get(key)
        if key == "parameters" and now is not None:
            yield from _parameter_faults(was, now)
        elif key == "choices" and now is None:
            continue  # any text is taken
        elif key in _GROWING:
            if lost := [item for item in was if item not in (now or ())]:
                yield f"its {key} lack {lost}"
        elif key not in ("required", "least", "most") and now != was:
            yield f"`{key}` was {was!r}, and is {now!r}"
    if new.get("required") and not old.get("required"):
        yield "it has become required"
    if new.get("least", -math.inf) > old.get("least", -math.inf):
        yield f"it refuses values under {new['least']}"
    if new.get("most", math.inf) < old.get("most", math.inf):
        yield f"it refuses values over {new['most']}"


def breaks(old, new):
    """A line for each way in which a program written for `old` could fail with `new`."""
    found = [f"{name}: it is gone" for name in old if name not in new]
    for name, facts in new.items():
        if name in old:
            found += [f"{name}: {fault}" for fault in _faults(old[name], facts)]
        elif facts.get("required") and name.rpartition(" ")[0] in old:
            found.append(f"{name}: it is new and required")
    return found
