"""Makes one keypoint of the names that differ only in spelling, and finds mistyped ones."""

import collections
import difflib
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from paddlekit.data.evidence.class_names import listed_spelling
from paddlekit.data.labels.annotations import Object
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.skeletons import changed
from paddlekit.io.imaging.images import own_path
from paddlekit.structures.skeleton import Skeleton

_RARE = 5  # times fewer labels than the name that was probably meant
_LIKENESS = 0.6
_TELLS_APART = re.compile(r"\d+|left|right|(?<![a-z])[lr](?![a-z])|[左右]")


def _holders(found: FolderData, label: str) -> dict[str, set[int]]:
    """The objects of a class that have each of its points, the commonest point first."""
    objects = (item for _, own in found.entries for item in own.objects if item.name == label)
    holders = collections.defaultdict(set)
    for number, item in enumerate(objects):
        for point in item.keypoints:
            holders[point.name].add(number)
    return dict(sorted(holders.items(), key=lambda entry: -len(entry[1])))


def _rivals(holders: Mapping[str, set[int]]) -> Iterator[tuple[str, list[str]]]:
    """Each name with the commoner ones that it may stand for, as no object has both."""
    names = list(holders)
    for place, name in enumerate(names):
        yield name, [other for other in names[:place] if holders[name].isdisjoint(holders[other])]


def _renamed(skeleton: Skeleton, new: Mapping[str, str]) -> Skeleton:
    def own(name: str) -> str:
        return new.get(name, name)

    return Skeleton(
        tuple(dict.fromkeys(map(own, skeleton.names))),
        tuple(dict.fromkeys((own(a), own(b)) for a, b in skeleton.edges)),
        skeleton.mirrored and {own(a): own(b) for a, b in skeleton.mirrored.items()},
        {own(name): sigma for name, sigma in skeleton.sigmas.items()},
    )


def with_one_point_spelling(found: FolderData) -> FolderData:
    """Each point keeps its commonest spelling."""
    new: dict[str, dict[str, str]] = {label: {} for label in found.skeletons}
    for label, own in new.items():
        for name, others in _rivals(_holders(found, label)):
            if kept := listed_spelling(name, (other for other in others if other not in own)):
                own[name] = kept
                found.context.note(f"Reading {name!r} as the keypoint {kept!r}", [found.root])
    if not any(new.values()):
        return found

    def respelt(item: Object) -> Object:
        own = new.get(item.name, {})
        points = (point._replace(name=own.get(point.name, point.name)) for point in item.keypoints)
        return item._replace(keypoints=tuple(points))

    skeletons = {label: _renamed(own, new[label]) for label, own in found.skeletons.items()}
    found = found.with_targets(lambda _, annotation: changed(annotation, respelt))
    return replace(found, skeletons=skeletons)


def refuse_mistyped_points(found: FolderData) -> None:
    """Where names are typed by hand, a rare one that is nearly a common one is a slip."""
    for label in found.skeletons:
        holders = _holders(found, label)
        for name, others in _rivals(holders):
            marks = _TELLS_APART.findall(name.lower())
            likely = [
                other
                for other in others
                if len(holders[other]) >= _RARE * len(holders[name])
                and _TELLS_APART.findall(other.lower()) == marks
            ]
            for meant in difflib.get_close_matches(name, likely, 1, _LIKENESS):
                for image, annotation in found.entries:
                    points = (p for o in annotation.objects if o.name == label for p in o.keypoints)
                    if any(point.name == name for point in points):
                        place = annotation.source or own_path(image)
                        found.context.refuse(
                            place,
                            f"{place} has the keypoint {name!r}, where {len(holders[meant])} "
                            f"objects have {meant!r}. Correct it, or if it is another point, give "
                            "it a name that is less like that one.",
                        )
