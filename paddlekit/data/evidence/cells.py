"""Whether a table's cell names one class or several. A name may hold commas and spaces itself."""

import ast
import collections
import contextlib
import functools
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.evidence.class_names import spelling_key
from paddlekit.errors import DataError

_SURE, _COMMA, _SPACE = r"[;|\n]", ",", r"\s+"
_DECIMAL = re.compile(r"[^,]*\d,\d[^,]*")
_LONGEST_NAME = 12  # in parts between commas


def name_splitter(
    context: ReadContext,
    cells: Sequence[str],
    known: Collection[str],
    has_several: bool | None,
    is_one_column: bool,
    path: Path,
) -> Callable[[str], list[str]]:
    """Returns a function that splits a cell into classes, judged over all the `cells`.

    `known` are the classes that a list declares. `has_several` is what the user or the column's
    title says of an image's number of classes, or None if neither says anything.
    """
    keys = set(map(spelling_key, known))
    plain = {c for c in cells if c and spelling_key(c) not in keys and _listed(c) is None}
    separators = [_SURE]
    if keys or _commas_part_names(context, plain, has_several, path):
        separators.append(_COMMA)
    is_parted = any(_listed(cell) is not None for cell in set(cells))
    is_parted = is_parted or any(re.search(f"{_SURE}|,", cell) for cell in plain)
    if (
        is_one_column
        and not is_parted
        and _spaces_part_names(context, plain, keys, has_several, path)
    ):
        separators.append(_SPACE)

    @functools.cache
    def names(cell: str) -> list[str]:
        if spelling_key(cell) in keys:
            return [cell]
        if (listed := _listed(cell)) is not None:
            return listed
        return _with_known_names(re.split(f"({'|'.join(separators)})", cell), keys)

    return names


def _listed(cell: str) -> list[str] | None:
    """Parses a list as pandas writes it, whose quotes keep a name with commas whole."""
    if cell[:1] + cell[-1:] not in ("[]", "{}"):
        return None
    with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if not re.search(r"['\"]\s+['\"]", cell):  # NumPy writes no commas between them
            return [name for item in ast.literal_eval(f"[{cell[1:-1]}]") if (name := str(item))]
    return _with_known_names(re.split(rf"({_SURE}|,|(?<=['\"])\s+(?=['\"]))", cell[1:-1]), ())


def _with_known_names(pieces: list[str], keys: Collection[str]) -> list[str]:
    """`pieces` has the separators between the parts. Parts that form a known name are joined."""
    names, start = [], 0
    while start < len(pieces):
        ends = range(min(len(pieces), start + 2 * _LONGEST_NAME - 1), start + 1, -2) if keys else ()
        whole = (end for end in ends if spelling_key("".join(pieces[start:end])) in keys)
        end = next(whole, start + 1)
        names.append("".join(pieces[start:end]).strip().strip("'\""))
        start = end + 1
    return list(filter(None, names))


def _commas_part_names(
    context: ReadContext, cells: Collection[str], has_several: bool | None, path: Path
) -> bool:
    """`bolt, large` may be one class or two. Its parts are classes if they stand alone too."""
    names = {name.strip() for cell in cells for name in re.split(_SURE, cell)}
    # In `M8 x 1,25` the comma is a decimal one, while `3,7` is two ids.
    decimal = {name for name in names if _DECIMAL.fullmatch(name) and re.search(r"[^\d,]", name)}
    parted = {n: [p.strip() for p in n.split(",")] for n in sorted(names - decimal) if "," in n}
    if not parted:
        return False
    counts = collections.Counter(part for parts in parted.values() for part in set(parts))
    is_alone = [part in names for part in counts]
    has_other_separator = any(re.search(_SURE, cell) for cell in cells)
    if all(is_alone) or not all(", " in name for name in parted):
        return True
    if has_several and (any(is_alone) or not has_other_separator):
        return True
    example = next(iter(parted))[:200]
    recur = any(is_alone) or max(counts.values()) > 1
    if has_several is None and recur and not has_other_separator:
        raise DataError(
            f"In {path}, {example!r} may be one class or several. --task cls takes it for one, and "
            "--task multilabel for several. A labels.txt with each class on a line decides too."
        )
    context.note(f"Taking {example!r} for one class, with a comma in its name", [path])
    return False


def _spaces_part_names(
    context: ReadContext,
    cells: Collection[str],
    keys: Collection[str],
    has_several: bool | None,
    path: Path,
) -> bool:
    """`red dress` may be one class or two. Words that come back in other company may be two."""
    example = next((cell[:200] for cell in sorted(cells) if " " in cell), None)
    if example is None or keys or not has_several:
        return bool(example and keys)
    counts = collections.Counter(word for cell in cells for word in set(cell.split()))
    recurring = [word for word, count in counts.items() if count > 1]
    are_tags = any(word in cells for word in recurring)
    are_tags = are_tags or any("_" in cell or len(cell.split()) > 2 for cell in cells)
    if recurring and not are_tags:
        raise DataError(
            f"In {path}, {example!r} may be one class or several. If it is several, put commas "
            "between them. A labels.txt with each class on a line decides too."
        )
    context.note(
        f"Taking {example!r} for {'several classes' if recurring else 'one class'}", [path]
    )
    return bool(recurring)
