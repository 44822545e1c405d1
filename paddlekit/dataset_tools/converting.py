"""Converts a dataset folder to another format."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from paddlekit import tasks
from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.formats.registry import WRITERS
from paddlekit.data.formats.writing import SKELETON_FIELDS, Writer, items_of
from paddlekit.data.labels.annotations import Annotation, Object, Repairs
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.data.labels.skeletons import without_keypoints
from paddlekit.data.splits.drafts import pass_on_drafts, with_drafts_marked
from paddlekit.errors import UsageError
from paddlekit.io import atomic
from paddlekit.runtime import checks, logging
from paddlekit.runtime.names import FormatName, PathLike, Resizing, WrittenFormatName
from paddlekit.structures.skeleton import Skeleton
from paddlekit.tasks import TaskName

_IGNORED_CLASS = "DontCare"


def write_dataset(
    found: FolderData, writer: Writer, save_dir: Path, keep_splits: bool = True
) -> FolderData:
    """Returns what was written. What the format can't hold is named in warnings."""
    found = with_drafts_marked(found)
    wanted = found.kind if found.kind in writer.kinds else writer.kinds[0]
    found, losses = tasks.of_data(found).data.for_writer(found, wanted), Repairs()
    if found.kind is not wanted:
        raise UsageError(
            f"{found.root} gives {found.kind.value}, and that format holds {wanted.value}."
        )
    found = _with_keypoints_held(found, writer)
    if wanted is LabelKind.OBJECTS and not writer.is_for_a_tool:
        regions = [image for image, annotation in found.entries if annotation.ignored]
        found.context.notice(
            "That format has no ignored regions, so those become background", regions
        )
    with atomic.new_folder(save_dir) as folder:
        writer.write(found, items_of(found, keep_splits and found.is_split), folder, losses)
        pass_on_drafts(found, folder)
    losses.report(found.context)
    return found


def _with_keypoints_held(found: FolderData, writer: Writer) -> FolderData:
    """Says what the format loses of the keypoints, and leaves them out if it holds none."""
    if writer.needs_keypoints and not found.skeletons:
        raise UsageError(f"{found.root} gives no keypoints, and that format holds nothing else.")
    skeleton = Skeleton.joined(found.skeletons.values())
    lost = [
        words
        for field, words in SKELETON_FIELDS.items()
        if getattr(skeleton, field) and field not in writer.skeleton_fields
    ]
    if lost and writer.skeleton_fields:
        found.context.notice(f"That format loses the keypoints' {' and '.join(lost)}", [found.root])
    elif lost:
        found.context.notice(
            "That format has no keypoints, so only boxes are written", [found.root]
        )
        return without_keypoints(found)
    return found


def _crowds_ignored(_: Path, annotation: Annotation) -> Annotation:
    crowds = tuple(item.box for item in annotation.objects if item.crowd)
    single = [item for item in annotation.objects if not item.crowd]
    return dataclasses.replace(annotation, objects=single, ignored=annotation.ignored + crowds)


def _with_ignored_as_class(found: FolderData) -> FolderData:
    """Left out, ignored regions would become background. As `DontCare` they are ignored again."""
    if not (images := [image for image, annotation in found.entries if annotation.ignored]):
        return found
    found.context.note(f"Writing ignored regions as the class {_IGNORED_CLASS!r}", images)

    def with_regions(_: Path, annotation: Annotation) -> Annotation:
        regions = [Object(_IGNORED_CLASS, box) for box in annotation.ignored]
        return dataclasses.replace(annotation, objects=[*annotation.objects, *regions], ignored=())

    labels = list(dict.fromkeys([*found.labels, _IGNORED_CLASS]))
    return dataclasses.replace(found.with_targets(with_regions), labels=labels)


def with_regions_kept(found: FolderData, writer: Writer) -> FolderData:
    """Turns ignored regions and crowds into what that format can hold of them."""
    if found.kind is not LabelKind.OBJECTS or writer.is_for_a_tool or writer.needs_keypoints:
        return found
    return _with_ignored_as_class(
        found.with_targets(_crowds_ignored) if writer.ignores_crowds else found
    )


def refuse_folder_inside(save_dir: PathLike, data: PathLike) -> None:
    if Path(os.path.realpath(save_dir)).is_relative_to(os.path.realpath(data)):
        raise UsageError(
            f"{save_dir} is inside {data}, which would then hold all twice. Move it out."
        )


def convert_folder(
    data: PathLike,
    save_dir: PathLike,
    to: WrittenFormatName,
    *,
    task: TaskName | None = None,
    format: FormatName | None = None,
    encoding: str | None = None,
    resized: Resizing | None = None,
    pairs: bool | None = None,
) -> dict[str, Any]:
    """Copy a dataset into another format.

    Args:
        data: A folder of labelled images, in any format that docs/formats.md lists.
        save_dir: A new or empty folder.
        to: 'labelme', 'cvat', 'labelstudio', 'coco', 'voc', 'yolo', 'dota', 'masks', 'folders'
            or 'deeplabcut'.
        task: Such as 'cls', 'det' or 'seg'. By default, what the labels are for.
        format: Such as 'voc' or 'yolo', for a folder that can be read in two ways.
        encoding: Of its text files, such as 'gbk'. By default it is guessed.
        resized: How the images were resized after labelling, where the labels don't show it:
            'stretched', or 'padded' or 'cropped' evenly on both sides. 'no' keeps the shapes.
        pairs: False copies the images of pairs singly. No format that is written holds pairs.

    Example:
        >>> converted = pdx.tools.convert_folder("my_boxes", "as_coco", "coco")
    """
    writer = WRITERS[checks.one_of("to", to, WRITERS)]
    refuse_folder_inside(save_dir, data)
    # Objects can be made of label maps too, so for them any labels are read.
    kind = None if LabelKind.OBJECTS in writer.kinds else writer.kinds[0]
    context = ReadContext(encoding, resized=resized, pairs=pairs)
    if task:
        kind, context = (own := tasks.named(task).data).kind, own.informed(context)
    elif writer.needs_keypoints:
        context.wants_keypoints = True
    found = read_folder(data, kind, format, context)
    found = write_dataset(with_regions_kept(found, writer), writer, Path(save_dir))
    for step in writer.steps(Path(save_dir)):
        logging.info(step)
    sizes = {"images": len(found.entries), "classes": len(found.labels)}
    return {"from": found.format, "to": to, **sizes, "save_dir": str(save_dir)}
