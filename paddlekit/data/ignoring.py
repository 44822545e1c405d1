"""Takes classes like `DontCare` out of a dataset, without making them background."""

import re
from collections.abc import Sequence
from dataclasses import replace

from paddlekit.data.class_ids import renumbered
from paddlekit.data.folder_data import FolderData, LabelKind
from paddlekit.errors import UsageError
from paddlekit.utils import checks, logging

Ignore = str | Sequence[str] | None

_MEANS_UNLABELLED = re.compile(r"dont_?care|ignored?(_?regions?)?", re.IGNORECASE)


def names_in(ignore: Ignore) -> list[str]:
    names = [ignore] if isinstance(ignore, str) else ignore or []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"ignore must be a class's name or a list of names, not {ignore!r}.")
    return list(dict.fromkeys(names))


def _classes(found: FolderData) -> list[str]:
    if found.kind is not LabelKind.OBJECTS:
        return found.labels
    named = (item.name for _, annotation in found.entries for item in annotation.objects)
    return list(dict.fromkeys([*found.labels, *named]))


def with_ignored(found: FolderData, given: Ignore, stored: Sequence[str] = ()) -> FolderData:
    """The folder must have each class that is `given`, and may lack those a model `stored`."""
    known, names = _classes(found), {*names_in(given), *stored}
    for name in names_in(given):
        if name not in known:
            raise UsageError(
                f"{found.root} has no class {name!r} to ignore.{checks.did_you_mean(name, known)} "
                f"Its classes are {checks.first_few(known, 20)}."
            )
    if not (labels := [name for name in found.labels if name not in names]) and names:
        raise UsageError(f"Every class of {found.root} is ignored. Ignore fewer.")
    if found.kind is not LabelKind.OBJECTS or not names:
        return renumbered(found, labels)
    ids = {
        split: {name: number for name, number in own.items() if name not in names}
        for split, own in found.category_ids.items()
    }
    found = found.with_targets(lambda _, annotation: annotation.ignoring(names))
    return replace(found, labels=labels, category_ids=ids)


def suggest_ignoring(found: FolderData) -> None:
    for name in found.labels:
        if _MEANS_UNLABELLED.fullmatch(re.sub(r"[ -]", "_", name.replace("'", ""))):
            logging.warning(
                f"{name!r} is learned like any class. If it marks what nobody labelled, pass "
                f"--ignore {name!r}."
            )
