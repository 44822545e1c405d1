"""Puts a dataset's shapes on its images, which may have been resized since they were labelled."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.evidence.sizes import Misfit, frame_of, have_one_shape, resizing_of
from paddlekit.data.files import roles
from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.annotations import Annotation, Object, Repairs, Written, annotate
from paddlekit.data.labels.clicks import as_click_if_point
from paddlekit.data.labels.folder_data import FolderData, with_boxes
from paddlekit.data.labels.keypoints import moved_points
from paddlekit.data.tabular.box_forms import Form, rival_form
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.runtime import logging
from paddlekit.runtime.names import Resizing
from paddlekit.structures.rle import RLE, Patch

_FEW_IMAGES = 0.1  # as a share of those with objects
_MANY_LOST, _LEAST_IMAGES_LOST = 0.1, 3
_MANY_POINTS_LOST = 0.2
_IMAGES_SAMPLED = 500
_DONE = {
    "no": "Keeping the shapes as they are, though the stated size is not the image's",
    "stretched": "Scaled the shapes, as these images were resized after labelling",
    "padded": "Moved the shapes, as these images were resized and padded after labelling",
    "cropped": "Moved the shapes, as these images were resized and cropped after labelling",
}


def annotate_all(
    context: ReadContext, written: Sequence[Written], last_pixel: bool = False
) -> list[tuple[Written, Annotation]]:
    """Fits each image's shapes to it. An image that can't be used is reported and left out."""
    headers, misfits, repairs = {}, {}, Repairs()
    if context.takes_points:
        written = [one._replace(objects=[*map(as_click_if_point, one.objects)]) for one in written]
    for number, one in enumerate(logging.with_progress(written, "Reading sizes")):
        with context.reading(one.image):
            size, orientation = headers[number] = size_and_orientation(one.image)
            frame = frame_of(one.stated, size, orientation) if one.stated else size
            if one.objects and one.stated and one.stated != frame:
                misfits[number] = Misfit(one.stated, frame, [item.box for item in one.objects])
    resizings, found = _resizings(context, written, misfits), {}
    for number, one in enumerate(written):
        if number not in headers or (number in misfits and number not in resizings):
            continue
        if misfit := misfits.get(number):
            objects = [_moved(item, misfit, resizings[number]) for item in one.objects]
            one = one._replace(stated=misfit.real, objects=objects)
        found[number] = annotate(one, headers[number], repairs, last_pixel)
    as_written = [(one, found.get(n)) for n, one in enumerate(written) if n not in resizings]
    if not (context.resized or context.resized_if_unclear):
        _refuse_sizes_for_corners(context, as_written)
        _refuse_lost_boxes(context, as_written)
        _refuse_lost_points(context, as_written)
    repairs.report(context)
    return [(written[number], annotation) for number, annotation in found.items()]


def dataset_of(
    survey: Survey, layout: str, written: Sequence[Written], listed: list[str] | None
) -> FolderData:
    """Fits and splits the objects. Unless classes are `listed`, they are those that are used."""
    read = annotate_all(survey.context, written)
    labels = listed or sorted({item.name for _, found in read for item in found.objects})
    splits = survey.into_splits([((w.image, found), w.source, w.split) for w, found in read])
    return with_boxes(survey.context, survey.root, layout, labels, splits)


def _resizings(
    context: ReadContext, written: Sequence[Written], misfits: dict[int, Misfit]
) -> dict[int, Resizing]:
    """Decides how each usable misfit was resized. Those that kept their shape go apart."""

    def place(number: int) -> str:
        stated, real, _ = misfits[number]
        return "{} ({}x{}, and the image is {}x{})".format(written[number].place, *stated, *real)

    found: dict[int, Resizing] = {}
    for keeps_shape in (True, False):
        own = [n for n, one in misfits.items() if have_one_shape(*one[:2]) is keeps_shape]
        if own and (resizing := resizing_of(context, [misfits[number] for number in own])):
            found.update(dict.fromkeys(own, resizing))
            context.note(_DONE[resizing], map(place, own))
        elif len(own) <= _FEW_IMAGES * sum(bool(one.objects) for one in written):
            action = "Not using images that were labelled at a size or shape which they lack"
            context.notice(action, (written[number].image for number in own))
        else:
            ways = "stretched" if keeps_shape else "stretched, padded or cropped"
            message = (
                f"{len(own)} images have another size than their labels state, such as "
                f"{place(own[0])}. They may have been {ways} since, or only the stated sizes may "
                f"be wrong. `paddlekit convert` writes a corrected copy with --resized {ways}, or "
                "with --resized no."
            )
            context.refuse(written[own[0]].source, message)
    return found


def _moved(item: Object, misfit: Misfit, resizing: Resizing) -> Object:
    scale, shift = misfit.scale_and_shift(resizing)

    def moved(points: Sequence[object]) -> list[float]:
        return (np.array(points, np.float64).reshape(-1, 2) * scale + shift).ravel().tolist()

    mask = item.segmentation
    if isinstance(mask, list) and len(mask) == 1 and isinstance(mask[0], dict):
        mask = mask[0]
    # A malformed mask is named when a model asks for masks, and a detector never does.
    with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
        if isinstance(mask, list) and mask:
            is_one_ring = not isinstance(mask[0], list) or all(len(part) == 2 for part in mask)
            mask = list(map(moved, [mask] if is_one_ring else mask))
        elif isinstance(mask, dict) and (runs := RLE.of_coco(mask)).size == misfit.stated:
            # OpenCV counts from the centres of pixels, and shapes from their edges.
            matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
            pixels = runs.patch().dense(runs.size).astype(np.uint8) * 255
            plane = cv2.warpAffine(pixels, matrix, misfit.real) > 127
            mask = RLE.of_patch(Patch(0, 0, plane).trimmed(), misfit.real).to_coco()
    area = item.area and item.area * float(scale.prod())
    points = moved_points(item.keypoints, lambda x, y: moved([x, y]))
    return item._replace(box=tuple(moved(item.box)), area=area, segmentation=mask, keypoints=points)


def _refuse_sizes_for_corners(
    context: ReadContext, pairs: Sequence[tuple[Written, Annotation | None]]
) -> None:
    """A box's width and height, written in place of its far corner, look like swapped corners."""
    some = roles.sample([(one, found) for one, found in pairs if found], _IMAGES_SAMPLED)
    shares = [
        np.divide(item.box, found.size * 2)
        for one, found in some
        for item in one.objects
        if item.has_own_box
    ]
    if form := rival_form(np.reshape(shares, (-1, 4)), Form.CORNERS):
        source = some[0][0].source
        message = (
            f"Many boxes, as in {source}, don't fit their images as `{Form.CORNERS.value}`, "
            f"and all would as `{form.value}`. Write them as the format does."
        )
        context.refuse(source, message)


def _refuse_lost_points(
    context: ReadContext, pairs: Sequence[tuple[Written, Annotation | None]]
) -> None:
    """Without boxes or a stated size, points beyond their images are all that shows a resizing."""

    def count(objects: Sequence[Object]) -> int:
        return sum(len(item.keypoints) for item in objects if not item.has_own_box)

    counts = [(w.image, count(w.objects), count(a.objects)) for w, a in pairs if a and not w.stated]
    lost = {image: given - kept for image, given, kept in counts if kept < given}
    total = sum(given for _, given, _ in counts)
    if len(lost) >= _LEAST_IMAGES_LOST and sum(lost.values()) > _MANY_POINTS_LOST * total:
        image = next(iter(lost))
        message = (
            f"{sum(lost.values())} of {total} keypoints lie outside their images, as in {image}. "
            "If the images were resized or cropped after labelling, restore them."
        )
        context.refuse(image, message)


def _refuse_lost_boxes(
    context: ReadContext, pairs: Sequence[tuple[Written, Annotation | None]]
) -> None:
    """Where no size is stated, boxes beyond their images are all that shows a resizing."""
    lost, total = dict[Path, int](), 0
    for one, found in pairs:
        total += len(one.objects)
        if found and not found.turned_by and found.objects != one.objects:
            width, height = found.size
            boxes = (item.box for item in one.objects if item.has_own_box)
            if count := sum(
                x1 + x2 > 2 * width or y1 + y2 > 2 * height for x1, y1, x2, y2 in boxes
            ):
                lost[one.image] = count
    if len(lost) >= _LEAST_IMAGES_LOST and sum(lost.values()) > _MANY_LOST * total:
        image = next(iter(lost))
        message = (
            f"{sum(lost.values())} of {total} boxes lie mostly outside their images, as in "
            f"{image}. If the images were made smaller after labelling, restore them, or state "
            "the old size in the labels. If they were cut from larger ones, remove those boxes."
        )
        context.refuse(image, message)
