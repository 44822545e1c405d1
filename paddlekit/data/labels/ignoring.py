"""Takes classes like `DontCare` out of a dataset, without making them background."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from paddlekit.data.discovery.spellings import spelt_like
from paddlekit.data.evidence.class_names import listed_spelling, means_unlabelled
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.errors import UsageError
from paddlekit.runtime import checks

Ignore = str | Sequence[str] | None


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


def unlabelled_classes(found: FolderData) -> list[str]:
    """Finds classes like `DontCare`, unless too few others would be left."""
    names = list(filter(means_unlabelled, classes := _classes(found)))
    least = 1 if found.kind in (LabelKind.OBJECTS, LabelKind.TAGS) else 2
    return names if len(classes) - len(names) >= least else []


def with_ignored(
    found: FolderData, given: Ignore, stored: Sequence[str] = (), learned: Sequence[str] = ()
) -> FolderData:
    """Takes out the classes that are `given`, `stored` by a model, or like `DontCare`.

    The folder must have each that is given. `learned` are the labels of a model that the data is
    for: the data takes their spelling, and keeps a `DontCare` that the model has as a class.
    """
    found = spelt_like(found, learned)
    known = _classes(found)
    for name in names_in(given):
        if name not in known and not listed_spelling(name, known):
            raise UsageError(
                f"{found.root} has no class {name!r} to ignore.{checks.did_you_mean(name, known)} "
                f"Its classes are {checks.first_few(known, 20)}."
            )
    names = {
        n if n in known else listed_spelling(n, known) or n for n in (*names_in(given), *stored)
    }
    for name in (n for n in unlabelled_classes(found) if n not in names and n not in learned):
        names.add(name)
        found.context.note(
            f"Ignoring {name!r}, which marks what nobody labelled",
            [found.root],
            "It is neither a class nor background. To learn it, give it another name.",
        )
    return without_classes(found, names)


def without_classes(found: FolderData, names: Collection[str]) -> FolderData:
    if not (labels := [name for name in found.labels if name not in names]) and names:
        raise UsageError(f"Every class of {found.root} is ignored. Ignore fewer.")
    if found.kind is not LabelKind.OBJECTS or not names:
        return renumbered(found, labels)
    ids = {
        split: {name: number for name, number in own.items() if name not in names}
        for split, own in found.category_ids.items()
    }
    found = found.with_targets(lambda _, annotation: annotation.ignoring(names))
    skeletons = {name: own for name, own in found.skeletons.items() if name not in names}
    return replace(found, labels=labels, category_ids=ids, skeletons=skeletons)
