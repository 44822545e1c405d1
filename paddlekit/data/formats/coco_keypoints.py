"""The keypoints of COCO's annotations, and the skeletons of its categories."""

import contextlib
import math
from collections.abc import Mapping, Sequence

import numpy as np

from paddlekit.data.formats.coco_boxes import Record
from paddlekit.data.labels.annotations import Object, Repairs
from paddlekit.data.labels.keypoints import (
    Keypoints,
    distinct_names,
    from_flags,
    numbered,
    with_flags,
)
from paddlekit.data.labels.skeletons import mirror_of
from paddlekit.structures.skeleton import Skeleton

WRONG_COUNT = "Dropped keypoints that are not three numbers for each that their category names"

_SIGMAS = ("sigmas", "keypoint_sigmas", "kpt_oks_sigmas")


def skeleton_of(
    category: Mapping[str, object], place: str, repairs: Repairs, count: int = 0
) -> Skeleton:
    """Reads a category's skeleton. If it names no points, `count` of them are numbered."""
    written = category.get("keypoints")
    names, repeated = distinct_names(written if isinstance(written, list) else ())
    if repeated:
        repairs.note("Numbered keypoints that have the same name", f"{place}, {repeated[0]!r}")
    if not (names := names or numbered(count)):
        return Skeleton(())
    edges = _edges(category.get("skeleton") or [], names)
    if edges is None:
        repairs.note("Dropped a skeleton whose lines don't join its keypoints", place)
    mirror = mirror_of(names, category.get("flip_idx"))
    if mirror is None and category.get("flip_idx"):
        repairs.note("Dropped a flip_idx that does not pair the keypoints", place)
    sigmas = next((category[key] for key in _SIGMAS if key in category), None)
    return Skeleton(names, edges or (), mirror, _sigmas(names, sigmas))


def _sigmas(names: Sequence[str], written: object) -> dict[str, float]:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        values = [float(value) for value in written] if isinstance(written, list) else []
        if all(0 < value < math.inf for value in values):
            return dict(zip(names, values, strict=True))
    return {}


def _edges(written: object, names: Sequence[str]) -> tuple[tuple[str, str], ...] | None:
    """COCO counts a skeleton's points from 1. Other tools count from 0, or name them."""
    if not isinstance(written, list) or not all(isinstance(e, list) for e in written):
        return None
    ends = [str(end).removesuffix(".0") for edge in written for end in edge]
    meant = {str(number): name for number, name in enumerate(names, 0 if "0" in ends else 1)}
    if not all(end in meant for end in ends):
        meant = {name: name for name in names}
    if any(len(edge) != 2 for edge in written) or not all(end in meant for end in ends):
        return None
    return tuple((meant[a], meant[b]) for a, b in zip(ends[::2], ends[1::2], strict=True))


def _numbers(written: object) -> list[float]:
    """Some tools write a list for each point, and null for a point that is not labelled."""
    try:
        return np.array(written, np.float64).ravel().tolist()
    except (TypeError, ValueError, OverflowError):
        return []


def count_in(record: Record) -> int:
    return len(_numbers(record.keypoints)) // 3


def keypoints_of(record: Record, skeleton: Skeleton, place: str, repairs: Repairs) -> Keypoints:
    values, count = _numbers(record.keypoints), len(skeleton.names)
    if values and len(values) in (2 * count, 3 * count):
        return from_flags(skeleton.names, values)
    if any(values) or not values:  # some tools give every class 17 points of zeros
        repairs.note(WRONG_COUNT, place)
    return ()


def category_fields(skeleton: Skeleton) -> dict[str, object]:
    names = skeleton.names
    numbers = {name: number for number, name in enumerate(names, 1)}
    fields: dict[str, object] = {
        "keypoints": names,
        "skeleton": [[numbers[a], numbers[b]] for a, b in skeleton.edges],
    }
    if skeleton.mirrored is not None:
        fields["flip_idx"] = skeleton.flip_indices
    if skeleton.sigmas.keys() >= set(names):
        fields["sigmas"] = [skeleton.sigmas[name] for name in names]
    return fields


def record_fields(item: Object, skeleton: Skeleton | None) -> dict[str, object]:
    """pycocotools reads `num_keypoints` of every annotation, whatever its class."""
    rows = with_flags(skeleton.names if skeleton else (), item.keypoints)
    values = [value for row in rows for value in row]
    return {"keypoints": values, "num_keypoints": len(item.keypoints)}
