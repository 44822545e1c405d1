"""A run on a CPU keeps each image as it is before the first random step, and learns the same."""

import numpy as np
import pytest

from paddlekit.datasets.generated import generate_scenes
from paddlekit.preprocessing.base import Chain
from paddlekit.stored.pixels import EIGHT_BITS
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan


@pytest.mark.parametrize(
    ("task", "augment"),
    [("cls", "none"), ("cls", "flip,colour"), ("det", "flip,mosaic"), ("det", "crop")],
)
def test_images_are_decoded_once_to_the_same_samples(task, augment, shapes, tmp_path, monkeypatch):
    data = shapes if task == "cls" else generate_scenes(tmp_path / "scenes", train=4, val=1)
    choices = {"task": task, "augment": augment, "image_size": 64, "devices": "cpu"}
    plan = make_plan(FolderRequest(data=data, settings={"pretrain_weights": None}, **choices))
    dataset, chain = plan.train_set, plan.train_set.transforms
    chain.pixels, reads, read = EIGHT_BITS, [], Chain._read
    monkeypatch.setattr(Chain, "_read", lambda self, path: reads.append(path) or read(self, path))

    def samples():
        reads.clear()
        return [dataset.load(0, chain, np.random.default_rng(n), 1) for n in range(6)]

    kept, count = samples(), len(reads)
    chain.small_copies.keeps_transformed = False
    for first, second in zip(kept, samples(), strict=True):
        np.testing.assert_array_equal(first.image, second.image)
        np.testing.assert_array_equal(first.objects.boxes, second.objects.boxes)
    assert count == len(reads) - 5
    assert (len({sample.image.tobytes() for sample in kept}) == 1) == (augment == "none")

    chain.small_copies = chain.small_copies.share_of_one_in(2**30)  # which leaves one byte
    chain.small_copies.keeps_transformed = True
    assert samples() and len(reads) == count + 5
