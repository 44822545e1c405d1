"""Adds images without labels to the train split, as the teacher labels them."""

from dataclasses import replace
from pathlib import Path

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.splits.fingerprints import copies_among
from paddlekit.data.splits.memory import digests_of
from paddlekit.engine.teaching.choice import check_classes
from paddlekit.engine.teaching.teacher import Teacher
from paddlekit.errors import DataError, UsageError
from paddlekit.io.imaging.images import find_images
from paddlekit.runtime import logging
from paddlekit.tasks.spec import TaskSpec


def _new_images(folder: Path, found: FolderData) -> list[Path]:
    """The folder's images without copies, above all of val images, whose score they'd flatter."""
    if not folder.is_dir():
        raise DataError(f"unlabelled must be a folder of images, and {folder} is none.")
    images = find_images(folder)
    by_content = dict(zip(digests_of(images), images, strict=True))
    known = set(digests_of([image for image, _ in found.entries]))
    new = [image for digest, image in by_content.items() if digest not in known]
    scored = [image for split in found.scored_splits for image, _ in found.splits[split]]
    resized = {number for number, _ in copies_among(new, scored)}
    new = [image for number, image in enumerate(new) if number not in resized]
    if not new:
        others = f" besides those of {found.root}" if images else ""
        raise DataError(f"{folder} has no images{others}. Add some, or leave unlabelled out.")
    if len(new) < len(images):
        logging.info(
            f"{len(images) - len(new)} images of {folder} are left out, as copies of each other or "
            f"of those in {found.root}."
        )
    return new


def with_unlabelled(
    task: TaskSpec, found: FolderData, folder: Path, teacher: Teacher | None, upright: bool
) -> FolderData:
    if teacher is None:
        raise UsageError(
            "Unlabelled images need a teacher to label them. Train a model on the labelled ones "
            "first, and pass its best_model as the teacher (--teacher)."
        )
    check_classes(teacher, task.model_type, found.labels)
    if teacher.card.upright != upright:
        raise UsageError(
            f"The teacher was trained with upright={teacher.card.upright}. Pass that too, or its "
            "labels would lie across the images that have EXIF tags."
        )
    images, entries = _new_images(folder, found), []
    logging.info(f"The teacher labels {len(images)} images of {folder}.")
    for image in logging.with_progress(images, "Labelling"):
        try:
            entries.append((image, task.data.labels_from(teacher.result(str(image)), image)))
        except DataError as error:
            logging.warning(f"Skipped: {error}")
    if not entries:
        raise DataError(f"No image of {folder} can be read. Replace them, or leave unlabelled out.")
    return replace(found, splits={**found.splits, "train": [*found.splits["train"], *entries]})
