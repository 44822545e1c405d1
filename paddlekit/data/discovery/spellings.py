"""Makes one class of the names that differ only in how they are spelt."""

import collections
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

from paddlekit.data.evidence.class_names import case_may_matter, listed_spelling, spelling_key
from paddlekit.data.labels.class_ids import renumbered
from paddlekit.data.labels.folder_data import FolderData, LabelKind, listed_labels
from paddlekit.data.labels.skeletons import by_class
from paddlekit.errors import DataError

_LETTERS_OF_AN_ALPHABET = 5


def with_one_spelling(found: FolderData, is_declared: bool) -> FolderData:
    """Each class keeps its spelling in the list of classes, or else its commonest one.

    `is_declared` says that the format lists its classes, so that `a` beside `A` is no slip.
    """
    uses = _uses(found)
    groups = collections.defaultdict(list)
    for name in dict.fromkeys([*found.labels, *uses]):
        groups[spelling_key(name)].append(name)
    if not (alike := [names for names in groups.values() if len(names) > 1]):
        return found
    listed, new_names = listed_labels(found.context, found.root) or [], dict[str, str]()
    letters = [
        names
        for names in alike
        if any(itertools.starmap(case_may_matter, itertools.combinations(names, 2)))
    ]
    if not is_declared and len(letters) < _LETTERS_OF_AN_ALPHABET:
        _refuse_doubtful_letters(found, letters, listed)
    for names in (names for names in alike if names not in letters):
        kept = max(names, key=lambda name: (name in listed, name in found.labels, uses[name]))
        others = [name for name in names if name != kept]
        new_names.update(dict.fromkeys(others, kept))
        spellings = " and ".join(map(repr, others))
        found.context.note(f"Reading {spellings} as the class {kept!r}", [found.root])
    return renamed(found, new_names)


def spelt_like(found: FolderData, labels: Sequence[str]) -> FolderData:
    """Returns the same data, with its classes spelt as a model spells them."""
    own = (name for name in found.labels if name not in labels)
    return renamed(found, {name: to for name in own if (to := listed_spelling(name, labels))})


def _uses(found: FolderData) -> collections.Counter[str]:
    """Counts the images that have each class."""
    classes = (name for _, target in found.entries for name in found.classes_of(target))
    if found.kind is LabelKind.OBJECTS:
        return collections.Counter(classes)
    return collections.Counter(found.labels[n] for n in classes if 0 <= n < len(found.labels))


def _refuse_doubtful_letters(
    found: FolderData, letters: list[list[str]], listed: list[str]
) -> None:
    """`a` beside `A` is a slip among grades, and a class of its own in an alphabet."""
    for names in (names for names in letters if not set(names) <= set(listed)):
        raise DataError(
            f"In {found.root}, {' and '.join(map(repr, names))} may be one class or several. If "
            "they are one, spell them alike. If not, list every class in labels.txt."
        )


def renamed(found: FolderData, new_names: Mapping[str, str]) -> FolderData:
    if not new_names:
        return found
    gaps = set(found.unannotated.values())
    spelt = {own: frozenset(new_names.get(name, name) for name in own) for own in gaps}
    unannotated = {image: spelt[own] for image, own in found.unannotated.items()}
    found = dataclasses.replace(found, unannotated=unannotated)
    names = [new_names.get(name, name) for name in found.labels]
    labels = list(dict.fromkeys(names))
    if found.kind is not LabelKind.OBJECTS:
        return renumbered(dataclasses.replace(found, labels=names), labels)
    category_ids: dict[str, dict[str, int]] = {}
    for split, ids in found.category_ids.items():
        category_ids[split] = {new_names.get(name, name): number for name, number in ids.items()}
        category_ids[split].update({n: number for n, number in ids.items() if n not in new_names})
    found = found.with_targets(lambda _, annotation: annotation.renamed(new_names))
    skeletons = by_class((new_names.get(name, name), own) for name, own in found.skeletons.items())
    return dataclasses.replace(found, labels=labels, category_ids=category_ids, skeletons=skeletons)
