"""Gives each class of a dataset the skeleton that its files declare and its objects show."""

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from paddlekit.data.labels.annotations import Annotation
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.structures.skeleton import Skeleton


def by_class(skeletons: Iterable[tuple[str, Skeleton]]) -> dict[str, Skeleton]:
    """Joins the skeletons that several files, folders or spellings give one class."""
    parts = collections.defaultdict(list)
    for name, skeleton in skeletons:
        parts[name].append(skeleton)
    return {name: Skeleton.joined(own) for name, own in parts.items()}


def mirror_of(names: Sequence[str], places: object) -> dict[str, str] | None:
    """Reads a `flip_idx`, or returns None unless mirroring twice gives each point back."""
    if not isinstance(places, list) or len(places) != len(names):
        return None
    known = {str(number): name for number, name in enumerate(names)}
    mirror = {name: known.get(str(place), "") for name, place in zip(names, places, strict=True)}
    return mirror if all(mirror.get(other) == name for name, other in mirror.items()) else None


def with_skeletons(found: FolderData, declared: Mapping[str, Skeleton]) -> FolderData:
    """A class has a skeleton only if one of its objects has a point."""
    used = collections.defaultdict[str, dict[str, None]](dict)
    for _, annotation in found.entries:
        for item in annotation.objects:
            for point in item.keypoints:
                used[item.name][point.name] = None
    skeletons = {}
    for name in (name for name in dict.fromkeys([*found.labels, *used]) if name in used):
        own = declared.get(name, Skeleton(()))
        skeletons[name] = replace(own, names=tuple(dict.fromkeys([*own.names, *used[name]])))
    return replace(found, skeletons=skeletons)


def with_binary_flags_read(found: FolderData) -> FolderData:
    """Many converters flag a point with 0 or 1 alone, and their 1 means visible."""
    objects = (item for _, annotation in found.entries for item in annotation.objects)
    if not found.skeletons or not all(p.is_hidden for item in objects for p in item.keypoints):
        return found
    found.context.note("Taking the flag 1 for a visible keypoint, since none has 2", [found.root])
    return found.with_targets(lambda _, annotation: _all_visible(annotation))


def _all_visible(annotation: Annotation) -> Annotation:
    objects = [
        item._replace(keypoints=tuple(point._replace(is_hidden=False) for point in item.keypoints))
        for item in annotation.objects
    ]
    stored = annotation.as_stored and _all_visible(annotation.as_stored)
    return replace(annotation, objects=objects, as_stored=stored)
