"""What the names of points say: which are each other's mirror images, and which are the same."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from paddlekit.errors import DataError
from paddlekit.runtime import checks
from paddlekit.structures.skeleton import Skeleton

_OPPOSITES = [
    *("left right", "l r", "lt rt", "lft rgt", "左 右", "links rechts", "gauche droite"),
    # Animals' legs go by side and end, as in "paw_LF" and "HL_paw".
    *("lf rf", "lh rh", "fl fr", "hl hr", "bl br", "tl tr"),
]
_OTHER_SIDE = {a: b for pair in _OPPOSITES for a, b in (pair.split(), pair.split()[::-1])}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")
_RUN_TOGETHER = re.compile("(left|right)")  # as in "leftear"

# The spreads of COCO's 17 points of a person, as its authors measured them between labellers.
_COCO_SIGMAS = {
    **{"nose": 0.026, "eye": 0.025, "ear": 0.035, "shoulder": 0.079, "elbow": 0.072},
    **{"wrist": 0.062, "hip": 0.107, "knee": 0.087, "ankle": 0.089},
}
_COCO_ORDER = ["nose", *(part for part in list(_COCO_SIGMAS)[1:] for _ in range(2))]
_COCO_MIRROR = [0, *(n + 1 if n % 2 else n - 1 for n in range(1, len(_COCO_ORDER)))]
USUAL_SIGMA = 0.05


def _words(name: str) -> tuple[str, ...]:
    words = (word.lower() for word in _WORDS.findall(name))
    return tuple(part for word in words for part in _RUN_TOGETHER.split(word) if part)


def sided(names: Sequence[str]) -> list[str]:
    """The names that say on which side their point lies."""
    return [name for name in names if _OTHER_SIDE.keys() & set(_words(name))]


def mirror_by_names(names: Sequence[str]) -> dict[str, str] | None:
    """What each point becomes in a mirror, if some name a side and all of those have a partner."""
    known = {_words(name): name for name in names}
    if len(known) < len(names) or not sided(names):
        return None
    opposites = {name: tuple(_OTHER_SIDE.get(w, w) for w in words) for words, name in known.items()}
    if not all(words in known for words in opposites.values()):
        return None
    mirror = {name: known[words] for name, words in opposites.items()}
    # Names such as "corner_1" and "corner_2" may be a left and a right without saying so.
    unsided = [_words(name) for name in names if mirror[name] == name]
    stems = [tuple(word for word in words if not word.isdecimal()) for words in unsided]
    return mirror if len(set(stems)) == len(stems) else None


def completed(skeleton: Skeleton) -> Skeleton:
    """Adds the mirror images that the names imply, unless the data has given them."""
    if skeleton.mirrored is not None:
        return skeleton
    return replace(skeleton, mirrored=mirror_by_names(skeleton.names))


def sigmas_of(skeleton: Skeleton) -> list[float]:
    """The data's own spreads, or COCO's for its points of a person, or else one for all."""
    names, mirror = skeleton.names, skeleton.mirrored or {}
    parts = ["".join(w for w in _words(name) if w not in _OTHER_SIDE) for name in names]
    if are_numbers(names) and [mirror.get(n) for n in names] == [
        names[n] for n in _COCO_MIRROR if len(names) == len(_COCO_MIRROR)
    ]:
        parts = _COCO_ORDER
    usual = _COCO_SIGMAS if sorted(parts) == sorted(_COCO_ORDER) else {}
    return [
        skeleton.sigmas.get(name, usual.get(part, USUAL_SIGMA))
        for name, part in zip(names, parts, strict=True)
    ]


def are_numbers(names: Sequence[str]) -> bool:
    """Whether the names only count the points, as they do where a file names none."""
    return all(name.isdecimal() for name in names)


def namesakes(own: Sequence[str], known: Sequence[str], place: object) -> Mapping[str, str]:
    """The model's name for each of a dataset's points. Unnamed points go by their order."""
    if set(own) <= set(known) and not (are_numbers(own) and len(own) != len(known)):
        return {name: name for name in own}
    if len(own) == len(known) and (are_numbers(own) or are_numbers(known)):
        return dict(zip(own, known, strict=True))
    spellings = {_words(name): name for name in known}
    unknown = [name for name in own if _words(name) not in spellings]
    if unknown or are_numbers(own):
        raise DataError(
            f"{place} has the keypoints {checks.first_few(own, 20)}, but the model has "
            f"{checks.first_few(known, 20)}. Give the points the model's names, or train a model "
            "on this data."
        )
    return {name: spellings[_words(name)] for name in own}
