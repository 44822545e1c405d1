"""Gives each class of a dataset the skeleton that its files declare and its objects show."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from paddlekit.data.labels.annotations import Annotation, Object, names_of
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
    mirror = {
        name: known.get(str(place).removesuffix(".0"), "")
        for name, place in zip(names, places, strict=True)
    }
    return mirror if all(mirror.get(other) == name for name, other in mirror.items()) else None


def with_skeletons(found: FolderData, declared: Mapping[str, Skeleton]) -> FolderData:
    """A class has a skeleton only if one of its objects has a point."""
    used = collections.defaultdict[str, dict[str, None]](dict)
    objects = [item for _, own in found.entries for item in own.objects if item.keypoints]
    # Where no file declares the points' order, the object with the most of them shows it best.
    for item in sorted(objects, key=lambda item: -len(item.keypoints)):
        used[item.name].update(dict.fromkeys(point.name for point in item.keypoints))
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

    def visible(item: Object) -> Object:
        return item._replace(keypoints=tuple(p._replace(is_hidden=False) for p in item.keypoints))

    return found.with_targets(lambda _, annotation: changed(annotation, visible))


def without_keypoints(found: FolderData) -> FolderData:
    """Returns the boxes alone. Beside classes with drawn boxes, one with only points is none."""
    if not found.skeletons:
        return found
    drawn = {item.name for _, own in found.entries for item in own.objects if item.has_own_box}
    lost = found.skeletons.keys() - drawn if drawn else set()
    if not drawn:
        found.context.note("Taking a box around each object's keypoints", [found.root])
    bare = [i for i, own in found.entries if own.objects and lost >= set(names_of(own.objects))]
    found.context.notice("Not using images that have only points or lines", bare)

    def plain(item: Object) -> Object | None:
        return None if item.name in lost else item._replace(keypoints=())

    found = found.without(set(bare), found.splits).with_targets(lambda _, own: changed(own, plain))
    return replace(found, labels=[n for n in found.labels if n not in lost], skeletons={})


def changed(annotation: Annotation, change: Callable[[Object], Object | None]) -> Annotation:
    objects = [item for item in map(change, annotation.objects) if item]
    stored = annotation.as_stored and changed(annotation.as_stored, change)
    return replace(annotation, objects=objects, as_stored=stored)
