"""Mends hand-built datasets that would train without an error and give a poor or erratic model."""

import copy

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import UsageError
from paddlekit.preprocessing.base import Chain, Step, Transform, step_name
from paddlekit.preprocessing.shared import Normalize, RandomDistort, RandomFlip
from paddlekit.runtime import logging

_PLACES_LOOKED_AT = 64
_RANDOM_SIZES = {"ResizeRangeScaling", "ResizeStepScaling"}
_SAME_NORMALISATION = 0.02  # so that a mean which was rounded in one place is no difference


def classes_in(dataset: Dataset, index: int) -> frozenset[int]:
    """The ids in one image's labels, whatever the task."""
    targets = dataset.targets(index)
    if (objects := targets.get("instances")) is not None:
        return frozenset(objects.classes.tolist())
    if (label_map := targets.get("label_map")) is not None:
        return frozenset(np.unique(label_map).tolist())
    label = targets.get("label", 0)  # an id, or a mark for each class
    return frozenset(np.flatnonzero(label).tolist() if np.ndim(label) else [int(label)])


def is_sorted_by_class(dataset: Dataset) -> bool:
    """Whether neighbours in the list have the same classes far more often than any two images."""
    if len(dataset) < 4:
        return False
    places = np.unique(np.linspace(0, len(dataset) - 2, _PLACES_LOOKED_AT).astype(int)).tolist()
    classes = {n: classes_in(dataset, n) for n in {*places, *(place + 1 for place in places)}}
    of_neighbours = np.mean([classes[n] == classes[n + 1] for n in places])
    of_any_two = np.mean([classes[a] == classes[b] for a in classes for b in classes if a < b])
    return bool(of_neighbours > (1 + of_any_two) / 2)


def with_mixed_batches(train_set: Dataset) -> Dataset:
    """A shuffled copy, if in list order the network would forget each class while it sees the next.

    Every other order is the caller's to choose, as it is in PaddleX.
    """
    if train_set.shuffle or not is_sorted_by_class(train_set):
        return train_set
    logging.info("The training list is sorted by class, so it is shuffled.")
    shuffled = copy.copy(train_set)
    shuffled.file_list, shuffled.shuffle = train_set.file_list[: len(train_set)], True
    return shuffled


def _can_be_left_out(step: Step) -> bool:
    """Whether the random step keeps the image's size, so that the others work without it."""
    is_named = step_name(step) in ("RandomRotate", "RandomBlur")
    return is_named or isinstance(step, RandomFlip | RandomDistort)


def random_steps_of(dataset: Dataset) -> list[Step]:
    named = ((step_name(step), step) for step in dataset.transforms.transforms)
    return [step for name, step in named if name.startswith("Random") or name in _RANDOM_SIZES]


def without_augmentation(val_set: Dataset) -> Dataset:
    """A copy with no random step, since the model keeps these transforms for its predictions."""
    steps, random_steps = val_set.transforms.transforms, random_steps_of(val_set)
    if not random_steps:
        return val_set
    if needed := [step_name(step) for step in random_steps if not _can_be_left_out(step)]:
        raise UsageError(
            f"eval_dataset's transforms have {', '.join(needed)}, so scores and predictions would "
            "change at random. Give it transforms of its own, with a fixed resize or crop instead."
        )
    names = ", ".join(map(step_name, random_steps))
    logging.info(f"Evaluation and prediction leave out {names}, so that they can be repeated.")
    steady = copy.copy(val_set)
    steady.transforms = val_set.transforms.copy()
    steady.transforms.transforms = [step for step in steps if step not in random_steps]
    return steady


def _normalising_steps(transforms: Chain) -> list[Normalize] | None:
    """The Normalize steps, or None if a user's own step may be doing their job."""
    steps = transforms.transforms
    found = [step for step in steps if isinstance(step, Normalize)]
    is_ours = [isinstance(s, Transform) and s.__module__.startswith("paddlekit.") for s in steps]
    return found if found or all(is_ours) else None


def _normalise_alike(first: list[Normalize], second: list[Normalize]) -> bool:
    def values(step: Normalize, name: str) -> np.ndarray:
        lengths = (len(getattr(other, name)) for other in (*first, *second))
        return np.resize(getattr(step, name), max(lengths))  # one value serves every channel

    return len(first) == len(second) and all(
        np.allclose(values(a, name), values(b, name), rtol=_SAME_NORMALISATION)
        for a, b in zip(first, second, strict=True)
        for name in ("mean", "std", "min_val", "max_val")
    )


def check_same_pixels(train: Chain, val: Chain) -> None:
    """Refuse to score and predict on other pixel values than the network learns from."""
    ours, theirs = _normalising_steps(train), _normalising_steps(val)
    if ours is not None and theirs is not None and not _normalise_alike(ours, theirs):
        raise UsageError(
            f"train_dataset's transforms have {ours or 'no Normalize'}, and eval_dataset's have "
            f"{theirs or 'none'}, so scores and predictions would be wrong. Give both the same."
        )
    if train.to_rgb != val.to_rgb:
        raise UsageError(
            f"train_dataset's transforms have to_rgb={train.to_rgb}, and eval_dataset's have "
            f"to_rgb={val.to_rgb}, so scores and predictions would be wrong. Give both the same."
        )
