"""Hand-built datasets that would give a poor or erratic model are mended, or refused."""

import numpy as np
import pytest
from support import Tiny, fit, shape_set

import paddlekit as pdx
from paddlekit.cls import transforms as T
from paddlekit.engine.training_sets import check_same_pixels, is_sorted_by_class
from paddlekit.errors import UsageError

HALF = [0.5] * 3, [0.5] * 3


class Watching(Tiny):
    def collate(self, samples, rng, settings):
        self.__dict__.setdefault("batches", []).append([sample.label for sample in samples])
        return super().collate(samples, rng, settings)


def unshuffled(shapes, order):
    dataset = shape_set(shapes, "train")
    dataset.shuffle, dataset.num_workers = False, 0
    by_class = sorted(dataset.file_list, key=lambda entry: entry[1])
    dataset.file_list = [by_class[position] for position in order]
    return dataset


def test_a_list_that_is_sorted_by_class_gives_mixed_batches(shapes):
    dataset = unshuffled(shapes, range(24))
    batches = fit(Watching, shapes, 1, dataset, eval_dataset=None).batches
    assert all(len(set(batch)) > 1 for batch in batches) and not dataset.shuffle


def test_a_mixed_list_keeps_its_order(shapes):
    dataset = unshuffled(shapes, np.random.default_rng(0).permutation(24))
    listed = np.reshape([label for _, label in dataset.file_list], (3, 8)).tolist()
    batches = fit(Watching, shapes, 1, dataset, eval_dataset=None).batches
    assert sorted(batches[-3:]) == sorted(listed)


@pytest.mark.parametrize("fixture", ["scenes", "label_maps"])
def test_sorting_is_seen_in_boxes_and_masks_too(fixture, request):
    dataset = pdx.datasets.load(request.getfixturevalue(fixture), "train")
    entries = sorted(dataset.file_list, key=lambda entry: entry[0])
    dataset.file_list = entries * 10
    assert not is_sorted_by_class(dataset)
    dataset.file_list = [entry for entry in entries for _ in range(10)]
    assert is_sorted_by_class(dataset)


def test_flips_in_the_evaluation_transforms_are_left_out(shapes):
    val = shape_set(shapes, "val", T.RandomHorizontalFlip(), T.RandomDistort())
    model = fit(Tiny, shapes, 1, eval_dataset=val)
    assert [name for step in model.card.transforms for name in step] == [
        "ResizeByShort",
        "Normalize",
    ]
    assert len(val.transforms.transforms) == 4


def test_a_random_crop_in_the_evaluation_transforms_is_refused(shapes):
    with pytest.raises(UsageError, match="have RandomCrop, so scores"):
        fit(Tiny, shapes, 1, eval_dataset=shape_set(shapes, "train"))


@pytest.mark.parametrize(
    "steps", [[T.Normalize(*HALF)], [T.Normalize(max_val=[1, 1, 1])], [T.ResizeByShort(24)]]
)
def test_another_normalisation_for_evaluation_is_refused(shapes, steps):
    val = shape_set(shapes, "val")
    val.transforms = T.Compose(steps)
    with pytest.raises(UsageError, match=r"Normalize\(mean=\[0.485.*Give both the same"):
        fit(Tiny, shapes, 1, eval_dataset=val)


def test_only_a_sure_difference_is_refused():
    usual, in_bgr = T.Compose([T.Normalize()]), T.Compose([T.Normalize()])
    check_same_pixels(usual, T.Compose([T.Normalize([0.49, 0.46, 0.41], max_val=[255])]))
    check_same_pixels(usual, T.Compose([lambda image: image / 255]))
    in_bgr.to_rgb = False
    with pytest.raises(UsageError, match="to_rgb=False"):
        check_same_pixels(usual, in_bgr)
