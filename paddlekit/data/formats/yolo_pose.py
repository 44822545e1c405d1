"""YOLO's keypoints: what data.yaml says of them, and the numbers that follow each box."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.formats import coco_keypoints
from paddlekit.data.formats.yolo_rows import Row
from paddlekit.data.labels.annotations import Object, Repairs, Size
from paddlekit.data.labels.keypoints import Keypoints, from_flags, numbered, with_flags
from paddlekit.errors import DataError
from paddlekit.structures.skeleton import Skeleton

_MOST_POINTS = 10_000


def stated_shape(path: Path, settings: Mapping[str, object]) -> tuple[int, int]:
    """Returns how many points a row has, and how many numbers each point."""
    shape = settings["kpt_shape"]
    texts = shape if isinstance(shape, list) else str(shape).strip("()[]").split(",")
    count, width, *rest = [*(str(text).strip() for text in texts), "", ""]
    if any(rest) or width not in ("2", "3") or not (count.isdecimal() and len(count) < 9):
        count = "0"
    if not 0 < int(count) <= _MOST_POINTS:
        raise DataError(
            f"{path}: kpt_shape must be the count of keypoints and then 2 or 3, as in [17, 3], "
            f"not {shape!r:.100}."
        )
    return int(count), int(width)


def cut_keypoints(context: ReadContext, rows: Sequence[Row], shape: tuple[int, int]) -> None:
    """Moves the numbers after each box into its row's `points`."""
    (count, width), wrong = shape, []
    lengths = {len(row.values) - 4 for row in rows} - {0}
    if lengths == {count * (5 - width)} and lengths != {count * width + 1}:
        width = 5 - width  # the other of 2 and 3
    for row in rows:
        values, row.values[4:] = row.values[4:], []
        extras = values[count * width :]
        # A confidence, a track id or both may follow.
        is_explained = len(extras) < 2 or (len(extras) == 2 and extras[1] >= 1 >= extras[0] > 0)
        if len(values) >= count * width and is_explained:
            row.take_points(values[: count * width], width)
        elif values:
            wrong.append(f"{row.source}, line {row.line}")
    if context.wants_keypoints is False or not wrong:
        return
    action = f"Dropped keypoints that are not the {count * width} numbers which kpt_shape states"
    if any(row.points for row in rows):
        context.notice(action, wrong)
    else:
        context.refuse(
            rows[0].source,
            f"No row has the {count * width} numbers after its box which `kpt_shape: [{count}, "
            f"{width}]` states, as {wrong[0]} shows. Correct that, or pass --task det.",
        )


def skeletons_of(
    context: ReadContext, rows: Sequence[Row], path: Path, settings: Mapping[str, object]
) -> dict[int, Skeleton]:
    """Returns the skeleton of each class id that has points."""
    counts = {row.class_id: len(row.points) // 3 for row in rows if row.points}
    written, repairs, found = settings.get("kpt_names"), Repairs(), {}
    for class_id, count in counts.items():
        names = written.get(str(class_id)) if isinstance(written, dict) else written
        names = names if isinstance(names, list) else []
        if len(names) > count or (0 < len(names) < count and not isinstance(written, dict)):
            repairs.note(f"Numbered the {count} keypoints, as kpt_names has {len(names)}", path)
            names = []
        fields = {**settings, "keypoints": [*names, *numbered(count)[len(names) :]]}
        own = coco_keypoints.skeleton_of(fields, str(path), repairs)
        # Roboflow writes each point as its own mirror image, whatever the points are.
        is_default = "roboflow" in settings and own.flip_indices == list(range(count))
        found[class_id] = dataclasses.replace(own, mirrored=None) if is_default else own
    if context.wants_keypoints is not False:
        repairs.report(context)
    return found


def keypoints_of(row: Row, size: Size, skeleton: Skeleton) -> Keypoints:
    values = [value * (*size, 1)[place % 3] for place, value in enumerate(row.points)]
    return from_flags(skeleton.names, values)


def row_ending(item: Object, size: Size, names: Sequence[str]) -> list[str]:
    """Ultralytics passes over an image with a point beyond its edge."""
    return [
        f"{min(max(x / size[0], 0), 1):.8f} {min(max(y / size[1], 0), 1):.8f} {flag}"
        for x, y, flag in with_flags(names, item.keypoints)
    ]


def pose_settings(skeleton: Skeleton, classes: int) -> dict[str, object]:
    """All classes have the points of all, since YOLO has one `flip_idx`."""
    fields = coco_keypoints.category_fields(skeleton)
    keys = {"flip_idx": "flip_idx", "sigmas": "kpt_oks_sigmas", "skeleton": "skeleton"}
    return {
        "kpt_shape": [len(skeleton.names), 3],
        "kpt_names": {number: list(skeleton.names) for number in range(classes)},
        **{theirs: fields[key] for key, theirs in keys.items() if fields.get(key)},
    }
