"""Holds each COCO `bbox` against its own mask, its area and its image."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.labels.annotations import Size
from paddlekit.data.tabular.box_forms import Form, rival_form
from paddlekit.errors import DataError
from paddlekit.runtime import logging
from paddlekit.structures.rle import RLE

_SAMPLED = 2000  # of a larger file; if one of them is in doubt, all are judged
_SAMPLED_BITMAPS = 50
_NEARLY_ALL = 0.9
_NEAR, _FAR = 0.1, 0.5  # an edge's distance from the mask's, in the mask's sides
_MANY_APART, _LEAST_APART = 0.2, 5
_ROUNDING = 2  # pixels


class Attributes(msgspec.Struct, gc=False):
    rotation: Any = None  # CVAT's, in degrees


class Record(msgspec.Struct, gc=False):
    """An annotation. Tools write its values in many types, which are judged later."""

    image_id: object
    category_id: Any
    id: object = None
    bbox: Any = None
    area: Any = 0
    iscrowd: Any = None
    difficult: Any = None
    segmentation: Any = None
    keypoints: object = None
    attributes: Attributes | list[object] | str | float | bool | None = None


class _Evidence(NamedTuple):
    """A row for each record, with NaN for what it does not state."""

    records: list[Record]
    numbers: np.ndarray
    extents: np.ndarray  # of the masks
    areas: np.ndarray
    sizes: np.ndarray  # of the images, as width, height, width, height

    def mask_gaps(self, boxes: np.ndarray) -> np.ndarray:
        sides = np.tile(np.maximum(self.extents[:, 2:] - self.extents[:, :2], 1), 2)
        return ((np.abs(boxes - self.extents) - _ROUNDING) / sides).max(axis=1)

    def confirms(self, form: Form, in_shares: bool = False) -> np.ndarray:
        """Marks the boxes that, read in `form`, match their mask, or without one their area."""
        boxes = form.corners(self.numbers * self.sizes if in_shares else self.numbers)
        sides = boxes[:, 2:] - boxes[:, :2]
        # Some tools count the last pixel too.
        errors = [np.abs((sides + last).prod(axis=1) - self.areas) for last in (0, 1)]
        by_area = (sides > 0).all(axis=1) & (np.minimum(*errors) <= 1 + self.areas / 1000)
        by_area &= form is not Form.CENTRES  # an area does not say where the box lies
        return np.where(np.isnan(self.extents[:, 0]), by_area, self.mask_gaps(boxes) <= _NEAR)


def _extent(mask: object, reads_bitmaps: bool) -> Sequence[float]:
    with contextlib.suppress(LookupError, TypeError, ValueError, OverflowError):
        if isinstance(mask, dict) and reads_bitmaps and (runs := RLE.of_coco(mask)).area:
            return tuple(runs.patch().box)
        if isinstance(mask, list):
            flat = [float(number) for ring in mask for number in ring]
            if len(flat) >= 6:
                return min(flat[::2]), min(flat[1::2]), max(flat[::2]), max(flat[1::2])
    return [np.nan] * 4


def _evidence(records: Sequence[Record], sizes: Mapping[str, Size | None]) -> _Evidence:
    kept, rows, bitmaps = [], [], 0
    for record in records:
        # The reader names what is malformed.
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            x, y, width, height = map(float, record.bbox)
            bitmaps += isinstance(record.segmentation, dict)
            extent = _extent(record.segmentation, bitmaps <= _SAMPLED_BITMAPS)
            is_unread = record.segmentation and np.isnan(extent[0])
            area = np.nan if is_unread else float(record.area or "nan")
            size = sizes.get(str(record.image_id)) or (np.nan, np.nan)
            rows.append(np.array([x, y, width, height, *extent, area, *size, *size], np.float64))
            kept.append(record)
    table = np.reshape(rows, (-1, 13))
    return _Evidence(kept, table[:, :4], table[:, 4:8], table[:, 8], table[:, 9:])


def _doubts(evidence: _Evidence) -> tuple[np.ndarray, np.ndarray]:
    """Marks the boxes that their mask or area denies, and those it confirms in another form."""
    is_usual = evidence.confirms(Form.SIZES)
    others = [evidence.confirms(form, shares) for form in Form for shares in (False, True)]
    is_other = np.any(others, axis=0) & ~is_usual
    is_apart = evidence.mask_gaps(Form.SIZES.corners(evidence.numbers)) > _FAR
    is_too_small = evidence.areas > 2 * (np.abs(evidence.numbers[:, 2:]) + _ROUNDING).prod(axis=1)
    return is_other | is_apart | (is_too_small & ~is_usual), is_other


def _rewrite(record: Record, corners: np.ndarray) -> None:
    x1, y1, x2, y2 = corners.tolist()
    if record.area == float(record.bbox[2]) * float(record.bbox[3]):  # made of the wrong numbers
        record.area = 0
    record.bbox = [x1, y1, x2 - x1, y2 - y1]


def _rewrite_all(evidence: _Evidence, path: Path) -> bool:
    """Corrects all boxes if their masks or areas agree on a form that is not COCO's."""
    is_judged = ~np.isnan(evidence.extents[:, 0]) | ~np.isnan(evidence.areas)
    usual = evidence.confirms(Form.SIZES).sum()
    for form, in_shares in ((form, in_shares) for in_shares in (False, True) for form in Form):
        confirmed = evidence.confirms(form, in_shares).sum()
        if confirmed >= _NEARLY_ALL * is_judged.sum() and confirmed > 2 * usual:
            if in_shares and np.isnan(evidence.extents).all():
                return False
            numbers = evidence.numbers * evidence.sizes if in_shares else evidence.numbers
            for record, corners in zip(evidence.records, form.corners(numbers), strict=True):
                _rewrite(record, corners)
            unit = " in shares" if in_shares else ""
            logging.warning(
                f"{path} writes each bbox as `{form.value}`{unit}, as its own "
                f"masks or areas show, and is read so. COCO's is `{Form.SIZES.value}` in pixels."
            )
            return True
    return False


def _refuse_misfits(evidence: _Evidence, path: Path) -> None:
    numbers, cure = evidence.numbers, f"Write them as COCO does: `{Form.SIZES.value}` in pixels."
    if (np.abs(numbers) <= 1).all() and (numbers % 1).any():
        raise DataError(f"No bbox in {path} is over 1, as with shares from 0 to 1. {cure}")
    if evidence.confirms(Form.SIZES)[~np.isnan(evidence.extents[:, 0])].any():
        return
    if form := rival_form((numbers / evidence.sizes)[~np.isnan(evidence.sizes[:, 0])], Form.SIZES):
        raise DataError(
            f"Many boxes of {path} reach past their images, and none would as `{form.value}`. "
            + cure
        )


def _refuse_boxes_apart(evidence: _Evidence, is_mended: np.ndarray, path: Path) -> None:
    """A few boxes far from their masks are slips. Many were moved or scaled without them."""
    gaps = evidence.mask_gaps(Form.SIZES.corners(evidence.numbers))
    count, masked = ((gaps > _FAR) & ~is_mended).sum(), np.isfinite(gaps).sum()
    if count >= _LEAST_APART and count > _MANY_APART * masked:
        raise DataError(
            f"{count} of {masked} boxes in {path} lie far from their own masks. If the masks are "
            "right, remove each `bbox`. If the boxes are, remove each `segmentation`."
        )


@np.errstate(all="ignore")
def reconcile_boxes(
    context: ReadContext, records: list[Record], sizes: Mapping[str, Size | None], path: Path
) -> None:
    """Corrects in place what the file itself proves wrong. `sizes` are by image id."""
    step = -(-len(records) // _SAMPLED) or 1
    evidence = _evidence(records[::step], sizes)
    if not evidence.records:
        return
    if step > 1 and _doubts(evidence)[0].any():
        evidence = _evidence(records, sizes)
    if _rewrite_all(evidence, path):
        return
    _refuse_misfits(evidence, path)
    (is_denied, is_other), mended, doubted = _doubts(evidence), [], []
    _refuse_boxes_apart(evidence, is_other, path)
    for row in np.flatnonzero(is_denied):
        record, extent = evidence.records[row], evidence.extents[row]
        place = f"{path}, annotation {row + 1 if record.id is None else record.id}"
        if is_other[row] and not np.isnan(extent[0]):
            _rewrite(record, extent)
            mended.append(place)
        else:
            doubted.append(place)
    context.notice("Using the mask's box where the bbox is not written as COCO's", mended)
    context.notice("The bbox disagrees with its own mask or area", doubted, "Using the bbox.")
