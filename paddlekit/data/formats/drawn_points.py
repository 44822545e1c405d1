"""Works out whose keypoints the points are that people drew in a labelling tool.

A tool knows no more than a point's label and perhaps its group, so the whole folder is the
evidence for what the points mean.
"""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from paddlekit.data.context import ReadContext
from paddlekit.data.formats import shapes
from paddlekit.data.formats.point_holders import Holders, Mark
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.labels.annotations import Object, Repairs, object_at
from paddlekit.data.labels.keypoints import (
    UNNAMED_CLASS,
    Keypoint,
    Keypoints,
    distinct_names,
    numbered,
)
from paddlekit.data.labels.rasterize import IGNORED

_FEW = 0.1  # of the images
_TO_LEARN = "--task keypoints learns them."


@dataclasses.dataclass
class _Sheet:
    """One image's points, as they move from `marks` to the holders or into `figures`."""

    drawing: Drawing
    marks: list[Mark]
    holders: Holders
    figures: list[tuple[str, list[Keypoint]]] = dataclasses.field(default_factory=list)

    @property
    def place(self) -> str:
        return f"{self.drawing.image.name} in {self.drawing.source}"


class _Evidence(NamedTuple):
    free: set[str]  # the names of points that are no part of a box, as a rule
    held_by: collections.Counter[tuple[str, str]]  # how often each class holds each point
    unnamed: str  # the class of an object whose points don't name one
    lacks_boxes: bool  # most labelled images have none


def with_keypoints(context: ReadContext, drawings: Sequence[Drawing]) -> list[Drawing]:
    """Gives each point to its shape, or makes an object of it. Stray points are passed over."""
    if not (pointed := [drawing for drawing in drawings if drawing.points]):
        return list(drawings)
    if not context.wants_keypoints and _are_strays(pointed, drawings):
        action = "Passing over the points, since so few images have any"
        context.note(action, [d.source for d in pointed], _TO_LEARN)
        return list(drawings)
    repairs, lists = Repairs(), _lists_of_landmarks(pointed)
    sheets = [_Sheet(d, _marks(d, lists, repairs), Holders(d.shapes)) for d in drawings]
    evidence = _evidence(sheets)
    if not (evidence.lacks_boxes or context.wants_keypoints):
        _pass_over_free_points(context, sheets, evidence)
    for sheet in sheets:
        _place_groups(sheet, evidence)
        _place_loose(sheet, evidence, repairs)
    sheets = _with_free_points_placed(context, sheets, evidence.unnamed)
    held = [points for sheet in sheets for points in sheet.holders.points.values()]
    listed = _usually_repeated([*held, *(own for sheet in sheets for _, own in sheet.figures)])
    found = [_drawing(sheet, listed, repairs) for sheet in sheets]
    if context.wants_keypoints is not False:
        repairs.report(context)
    return found


def _are_strays(pointed: Sequence[Drawing], drawings: Sequence[Drawing]) -> bool:
    if any(drawn.owner for drawing in pointed for drawn in drawing.points):
        return False
    labelled = sum(bool(d.shapes or d.tags or d.points) for d in drawings)
    return len(pointed) <= max(1, _FEW * labelled) and 2 * len(pointed) < labelled


def _lists_of_landmarks(drawings: Iterable[Drawing]) -> set[str]:
    """Finds the labels whose shapes all have the same several points, as a face's have."""
    counts = collections.defaultdict(set)
    for drawn in (drawn for drawing in drawings for drawn in drawing.points):
        counts[str(drawn.name)].add(len(drawn.places) if isinstance(drawn.places, list) else 0)
    return {name for name, own in counts.items() if len(own) == 1 and min(own) > 1}


def _marks(drawing: Drawing, lists: set[str], repairs: Repairs) -> list[Mark]:
    marks = []
    for number, drawn in enumerate(drawing.points):
        try:
            name, places = shapes.class_name(drawn.name), drawn.coordinates()
            owner = None if drawn.owner is None else shapes.class_name(drawn.owner)
        except (TypeError, ValueError, OverflowError):
            repairs.note("Dropped points that lack a label or a place", drawing.source)
            continue
        names, figure = [name] * len(places), drawn.figure
        if str(drawn.name) in lists:
            names, owner, figure = list(numbered(len(places))), name, ("list", number)
        marks += [
            Mark(Keypoint(own, x, y, drawn.is_hidden), drawn.group, figure, owner, drawn.after)
            for own, (x, y) in zip(names, places, strict=True)
            if name != IGNORED
        ]
    return marks


def _evidence(sheets: Sequence[_Sheet]) -> _Evidence:
    held_by, balance = collections.Counter[tuple[str, str]](), collections.Counter[str]()
    counts = collections.defaultdict[str, collections.Counter[Hashable]](collections.Counter)
    for number, sheet in enumerate(sheets):
        for mark in sheet.marks if sheet.holders else ():
            around = sheet.holders.in_group(mark.group) or sheet.holders.around(mark.point)
            if len(around) == 1 and mark.group is None and mark.owner is None:
                counts[mark.point.name][number, min(around)] += 1
            classes = {sheet.holders.name(n) for n in around}
            held_by.update((name, mark.point.name) for name in classes)
            balance[mark.point.name] += 1 if classes else -1
    names = {mark.point.name for sheet in sheets for mark in sheet.marks}
    owners = {mark.owner for sheet in sheets for mark in sheet.marks if mark.owner}
    unnamed = owners.pop() if len(owners) == 1 else UNNAMED_CLASS  # a person has added to drafts
    bare = [not sheet.holders for sheet in sheets if sheet.marks or sheet.holders]
    free = {name for name in names if name not in balance or balance[name] < 0}
    free.update(name for name, own in counts.items() if _are_counted(list(own.values())))
    return _Evidence(free, held_by, unnamed, 2 * sum(bare) > len(bare))


def _are_counted(counts: list[int]) -> bool:
    """Tells from how many of them each box holds whether points are things, as cells in a dish."""
    usual = collections.Counter(counts).most_common(1)[0][1]
    return 2 * counts.count(1) < len(counts) and 2 * usual <= len(counts)


def _pass_over_free_points(
    context: ReadContext, sheets: Sequence[_Sheet], evidence: _Evidence
) -> None:
    """In a folder of boxes, points that lie beside them are no objects unless the file says so."""
    sources = dict[object, None]()
    for sheet in sheets:
        groups = {group for _, group in sheet.drawing.shapes} | {
            mark.group for mark in sheet.marks if mark.point.name not in evidence.free
        }
        kept = [
            mark
            for mark in sheet.marks
            if mark.owner
            or mark.point.name not in evidence.free
            or (mark.group is not None and mark.group in groups)
        ]
        if len(kept) < len(sheet.marks):
            sources[sheet.drawing.source], sheet.marks = None, kept
    if context.wants_keypoints is None:
        context.note("Passing over points that belong to no box", sources, _TO_LEARN)


def _place_groups(sheet: _Sheet, evidence: _Evidence) -> None:
    """Leaves in `marks` the points of no group, and of groups that say nothing of their object.

    Some people write a point's visibility as its group, which then spans several boxes.
    """
    groups = collections.defaultdict[Hashable, list[Mark]](list)
    for mark in sheet.marks:
        groups[mark.group, mark.figure].append(mark)
    sheet.marks, boxless = groups.pop((None, None), []), []
    for marks in groups.values():
        if not sheet.holders.take_by_group(marks[0].group, [mark.point for mark in marks]):
            boxless.append(marks)
    for marks in boxless:
        points, owner = (
            [mark.point for mark in marks],
            next((m.owner for m in marks if m.owner), None),
        )
        names = [point.name for point in points]
        is_whole = len(set(names)) == len(names)
        is_free = evidence.free.issuperset(names)
        # A group with a class is complete, while a skeleton may have been drawn in its own box.
        may_be_held = is_whole and (marks[0].group is None if owner else not is_free)
        if may_be_held and sheet.holders.take_whole(points, owner):
            continue
        stands_alone = is_free or (evidence.lacks_boxes and not sheet.holders)
        if owner or (stands_alone and (is_whole or len(set(names)) > 1)):
            sheet.figures.append((owner or evidence.unnamed, points))
        else:
            sheet.marks += marks


def _place_loose(sheet: _Sheet, evidence: _Evidence, repairs: Repairs) -> None:
    """Leaves in `marks` the points that belong to no box."""
    if evidence.lacks_boxes and not sheet.holders:
        return
    boxed = [mark for mark in sheet.marks if mark.point.name not in evidence.free]
    sheet.marks = [mark for mark in sheet.marks if mark.point.name in evidence.free]
    outside, unclear = sheet.holders.take_each(boxed, evidence.held_by)
    if outside:
        repairs.note("Dropped keypoints that lie in no box and share no box's group", sheet.place)
    if unclear:
        repairs.note("Dropped keypoints that lie in several boxes, and need a group", sheet.place)


def _with_free_points_placed(
    context: ReadContext, sheets: list[_Sheet], unnamed: str
) -> list[_Sheet]:
    """An image's points are one object, unless their names repeat, as where things are counted."""
    names = [[mark.point.name for mark in sheet.marks] for sheet in sheets]
    repeats = [len(set(own)) < len(own) for own in names]
    are_counted = len(set().union(*names)) == 1 or sum(repeats) > _FEW * sum(map(bool, names))
    kept, unclear = [], []
    for sheet, has_repeats in zip(sheets, repeats, strict=True):
        points = [mark.point for mark in sheet.marks]
        if are_counted:
            sheet.figures += [(point.name, [point]) for point in points]
        elif has_repeats and not (sheet.holders and context.wants_keypoints is False):
            unclear.append(sheet.drawing.image)
            continue
        elif points:
            sheet.figures.append((unnamed, points))
        kept.append(sheet)
    context.notice(
        "Not using images in which two keypoints have the same name",
        unclear,
        "Rename one, or give each object's points a group.",
    )
    return kept


def _usually_repeated(objects: Iterable[Sequence[Keypoint]]) -> set[str]:
    """Finds names like `corner`, of which an object has several by design."""
    balance = collections.Counter[str]()
    for points in objects:
        for name, count in collections.Counter(point.name for point in points).items():
            balance[name] += 1 if count > 1 else -1
    return {name for name, lead in balance.items() if lead > 0}


def _drawing(sheet: _Sheet, listed: set[str], repairs: Repairs) -> Drawing:
    def distinct(points: Sequence[Keypoint]) -> Keypoints:
        names, repeated = distinct_names(point.name for point in points)
        if slips := set(repeated) - listed:
            repairs.note("Dropped keypoints whose name comes twice in one object", sheet.place)
        if listed.intersection(repeated):
            action = "Numbered keypoints that have the same name, in the order of drawing"
            repairs.note(action, sheet.place)
        pairs = zip(points, names, strict=True)
        return tuple(point._replace(name=name) for point, name in pairs if point.name not in slips)

    drawn: list[tuple[Object, Hashable]] = [
        (item._replace(keypoints=distinct(own)), group)
        if (own := sheet.holders.points.get(number))
        else (item, group)
        for number, (item, group) in enumerate(sheet.drawing.shapes)
    ]
    figures = ((name, distinct(points)) for name, points in sheet.figures)
    drawn += [(object_at(name, points), None) for name, points in figures if points]
    return dataclasses.replace(sheet.drawing, shapes=drawn)
