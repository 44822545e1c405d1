"""Looks at a whole dataset without training: its figures, and all that is wrong with it."""

import collections
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.core.images import Reading, read_image
from paddlekit.core.sample import IGNORE_LABEL
from paddlekit.datasets import leaks, problems
from paddlekit.datasets.folder_data import FolderData
from paddlekit.datasets.instance_masks import mask_counts
from paddlekit.datasets.layouts import model_type_of, read_folder
from paddlekit.datasets.loading import plain_transforms
from paddlekit.datasets.problems import ERROR, Problem
from paddlekit.datasets.segmentation import first_path
from paddlekit.errors import DataError
from paddlekit.utils import checks, cpu, logging
from paddlekit.utils.threads import prefetch

_RARE = 20  # times fewer than the commonest class


@dataclasses.dataclass
class Checked:
    found: FolderData | None  # without the images that can't be used
    facts: dict[str, Any]
    problems: list[Problem]


def check_splits(found: FolderData) -> None:
    """What training needs of the splits, once val is drawn."""
    if "train" not in found.splits:
        raise DataError(f"{found.root} has no train split. Add a train folder or train_list.txt.")
    if found.model_type == "classifier" and len({label for _, label in found.splits["train"]}) < 2:
        raise DataError(f"{found.root} has images of only one class. A classifier needs two.")
    if "val" not in found.splits:
        raise DataError(f"{found.root} has too few images to hold any out. Add more to each class.")


def check_folder(root: Path, task: str | None, format: str | None) -> Checked:
    facts: dict[str, Any] = {"task": task, "format": format, "labels": [], "splits": {}}
    found, model_type = None, model_type_of(task)
    with problems.collected(root) as findings, problems.reading(root):
        found = read_folder(root, model_type, format)
        facts.update(_counts(found, task))
        found = _with_sound_images(found, facts)
        if found.entries:
            _try_datasets(found, facts["task"])
        _note_imbalance(facts, root)
    return Checked(found, facts, sorted(findings.problems, key=lambda p: p.severity != ERROR))


def _spread(values: Any) -> dict[str, float] | None:
    if not len(values):
        return None
    return dict(
        zip(
            ("min", "median", "max"),
            np.percentile(values, [0, 50, 100]).round().astype(int).tolist(),
            strict=True,
        )
    )


def _classes_in(found: FolderData, target: Any) -> list[str]:
    """One name for each object; for a label map, for each class in it."""
    if found.model_type == "detector":
        return [item.name for item in target.objects]
    ids = [target] if found.model_type == "classifier" else sorted(set(target.ids.tolist()))
    return [found.labels[n] for n in ids if 0 <= n < min(len(found.labels), IGNORE_LABEL)]


def _counts(found: FolderData, task: str | None) -> dict[str, Any]:
    splits, is_split = {}, found.is_split
    for split, part in found.splits.items():
        counts = collections.Counter(name for _, t in part for name in _classes_in(found, t))
        splits[split if is_split else "all"] = {
            "images": len(part),
            "objects": counts.total(),
            "classes": {name: counts[name] for name in found.labels},
        }
    facts = {
        "format": found.format,
        "layout": found.layout,
        "labels": found.labels,
        "splits": splits,
    }
    if found.model_type != "detector":
        return {"task": "cls" if found.model_type == "classifier" else "seg", **facts}
    objects = [item for _, annotation in found.entries for item in annotation.objects]
    masked, bare = mask_counts(objects)
    boxes = np.array([item.box for item in objects]).reshape(-1, 4)
    sizes = _spread(np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)))
    return {
        "task": task or ("ins" if masked and not bare else "det"),
        **facts,
        "object_size": sizes,
    }


def _measure(image: Any) -> tuple[tuple[int, ...], str, np.ndarray] | DataError:
    try:
        pixels = read_image(image, Reading(None))
    except DataError as error:
        return error
    step = max(1, min(pixels.shape[:2]) // 512)
    return (
        pixels.shape,
        f"{pixels.shape[2]} x {pixels.dtype}",
        leaks.thumbnail(pixels[::step, ::step]),
    )


def _with_sound_images(found: FolderData, facts: dict[str, Any]) -> FolderData:
    images, workers = list(dict.fromkeys(image for image, _ in found.entries)), cpu.usable_cores()
    shapes, kinds, thumbnails = {}, collections.Counter[str](), {}
    with logging.progress_bar(len(images), "Checking images") as bar:
        for image, result in zip(
            images, prefetch(_measure, images, workers, 4 * workers), strict=True
        ):
            if isinstance(result, DataError):
                problems.refuse(str(result), {first_path(image): str(result)})
            else:
                shapes[image], kind, thumbnails[first_path(image)] = result
                kinds[kind] += 1
            bar.update()
    for name, axis in (("image_width", 1), ("image_height", 0)):
        facts[name] = _spread([shape[axis] for shape in shapes.values()])
    facts["pixels"] = dict(kinds)
    if len(kinds) > 1:
        # Training's own test, for which grey photos and alpha are no other kind.
        sound = [e for s in ("train", "val") for e in found.splits.get(s, ()) if e[0] in shapes]
        _check_kinds([image for image, _ in sound], max(kinds, key=kinds.__getitem__))
    leaks.report_leaks(found, thumbnails)
    splits = {
        s: [entry for entry in part if entry[0] in shapes] for s, part in found.splits.items()
    }
    return dataclasses.replace(found, splits={s: part for s, part in splits.items() if part})


def _check_kinds(images: list[Any], usual: str) -> None:
    channels, _, pixel_type = usual.split()
    for image in images:
        with problems.reading(first_path(image)):
            pixels = read_image(image, int(channels))
            if str(pixels.dtype) != pixel_type:
                raise DataError(
                    f"{first_path(image)} is {pixels.dtype}, and most images are {pixel_type}. "
                    "Save them alike."
                )


def _try_datasets(found: FolderData, task: str) -> None:
    """Do as training does, image by image where one can fail, so that all are named."""
    chain = plain_transforms(found.model_type)

    def built(entries: Any) -> Any:
        dataset: Any = found.dataset(entries, chain)
        if task == "seg":
            return dataset.for_model(found.labels, IGNORE_LABEL)
        return dataset.with_masks() if task == "ins" else dataset

    drawn, sound = found.with_val_split(0), []
    with problems.reading(found.root):
        check_splits(drawn)
    for split in ("train", "val"):
        for entry in drawn.splits.get(split, ()):
            with problems.reading(first_path(entry[0])), logging.at_most(logging.WARNING):
                if task in ("seg", "ins"):
                    built([entry])
                sound += [entry] * (split == "train")
    if sound:
        with problems.reading(found.root):
            found.dataset(sound, chain).check_trainable()


def _note_imbalance(facts: dict[str, Any], root: Path) -> None:
    counts = (facts["splits"].get("train") or facts["splits"].get("all") or {}).get("classes", {})
    most = max(counts.values(), default=0)
    if rare := [name for name, count in counts.items() if 0 < count * _RARE < most]:
        logging.warning(
            f"In {root}, the classes {checks.first_few(rare)} are over {_RARE} times rarer than "
            "the "
            "commonest. They are trained on as they are; more examples would help."
        )
