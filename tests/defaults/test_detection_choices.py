"""What the detection recipe takes from the training objects and from its budget."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from counts_support import write_yolo
from hypothesis import given, settings
from hypothesis import strategies as st

from paddlekit.structures.sample import Instances, Sample
from paddlekit.tasks.det import tuned_recipe as detection
from paddlekit.tasks.det.transforms.windows import RandomWindow, WindowMosaic
from paddlekit.tasks.det.window_choice import ObjectSizes
from paddlekit.tasks.probing.examples import SIDE, Example
from paddlekit.tasks.probing.symmetry import Symmetry
from paddlekit.tasks.search import Budget
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import make_plan


def sizes_of(**classes):
    names = [name for name, sizes in classes.items() for _ in sizes]
    return ObjectSizes(np.vstack(list(classes.values())).astype(float), np.array(names, object))


def plan(data, **options):
    request = {"settings": {"pretrain_weights": None}, "devices": "cpu", **options}
    return make_plan(FolderRequest(data=data, **request))


@pytest.fixture
def discs():
    """Discs of 9 px in 24 photos of 320 px."""
    rng = np.random.default_rng(0)
    write_yolo("discs", [(rng.integers(20, 300, (6, 2)), (320, 320)) for _ in range(24)])
    return Path("discs")


def test_classes_that_differ_only_in_size_are_not_zoomed_into_each_other():
    coins = sizes_of(small=[[40, 40], [41, 41]] * 5, large=[[80, 80], [82, 82]] * 5)
    assert coins.variety() == (1.01, 1.0)
    assert sizes_of(fruit=[[20, 40], [200, 90]] * 5).variety() == (1.6, 1.3)


def test_one_tiny_class_gets_the_fine_level_unless_another_needs_a_coarse_one():
    people, cars, ships = [[8, 14]] * 6, [[30, 60]] * 50, [[60, 300]] * 6
    assert sizes_of(people=people, cars=cars).are_tiny()
    assert not sizes_of(cars=cars).are_tiny()
    assert not sizes_of(people=people, ships=ships).are_tiny()


def test_tiny_objects_get_a_cut_backbone_with_stride_4_and_a_second_look(discs):
    model = plan(discs).model
    arguments = model.card.init_params
    assert model.strides == (4, 8, 16) and arguments["cut_backbone"] and arguments["second_look"]
    assert not plan(discs, backbone="ResNet50").model.card.init_params["cut_backbone"]


def test_the_length_follows_the_budget_and_the_epoch_does_not(discs, monkeypatch):
    recipe = plan(discs).recipe
    monkeypatch.setattr(type(recipe), "epoch_range", {"cpu": (1, 10_000)})
    slow, fast, endless = (replace(recipe, budget=Budget(600, speed)) for speed in (50, 100, 1e5))
    assert slow.samples(320) == fast.samples(320)
    assert fast.epochs(1, 320) == pytest.approx(2 * slow.epochs(1, 320), abs=1)
    assert endless.epochs(1, 320) * endless.samples(320) * 192**2 == pytest.approx(660e6, rel=0.01)

    monkeypatch.setattr(ObjectSizes, "are_tiny", lambda self: False)
    for is_varied, pixels in ((True, 660e6), (False, 330e6)):
        monkeypatch.setattr(detection, "have_varied_looks", lambda _, own=is_varied: own)
        assert endless._pixels_learned(320) == pixels


def test_frozen_features_get_as_many_fixed_views_as_the_budget_can_encode(discs):
    usual = plan(discs)
    tuned = replace(usual.recipe, augment=None)

    def frozen(gflop):
        return replace(tuned, budget=Budget(1, gflop)).frozen_variant()

    assert frozen(100).augmentation(320) == {"flip"}
    assert frozen(100).train_transforms(320).views is None
    assert 2 <= frozen(3000).train_transforms(320).views < 8
    rich = frozen(1e6)
    resumed = replace(tuned, searched=rich.searched).frozen_variant()
    assert resumed.samples(320) == rich.samples(320) == 3 * rich.images

    def forms(index):
        draws = ((np.random.default_rng(epoch), epoch) for epoch in range(1, 50))
        return {usual.train_set.load(index, chain, *draw).image.tobytes() for draw in draws}

    chain = rich.train_transforms(96)
    assert len(forms(0)) == chain.views == 8 and not forms(0) & forms(1)


def symmetry_of(turns, names=("wedge", "fan")):
    """Examples of two classes, which point to the right before their number of quarter turns."""
    examples, rng = [], np.random.default_rng(0)
    for number, own in enumerate(turns):
        picture, half = np.zeros((SIDE, SIDE, 3), np.uint8), (20, 70)[number % 2]
        cv2.ellipse(picture, (24, 24), (20, 20), rng.uniform(-20, 20), -half, half, (255,) * 3, -1)
        picture, box = np.rot90(picture, own), np.array([0.2, 0.2, 0.4, 0.4])
        examples.append(Example(number // 3, "", names[number % len(names)], picture, box))
    symmetry = Symmetry(SimpleNamespace())
    symmetry.examples = examples
    return symmetry


@pytest.mark.parametrize("if_unclear", [False, True])
def test_only_objects_that_lie_every_way_are_turned(if_unclear):
    every_way, upright = np.random.default_rng(0).integers(4, size=210), np.zeros(210, int)
    assert symmetry_of(every_way).lies_every_way(if_unclear)
    assert not symmetry_of(upright).lies_every_way(if_unclear)
    assert symmetry_of(upright[:20]).lies_every_way(if_unclear) is if_unclear
    assert symmetry_of(every_way, names="abc").lies_every_way(if_unclear) is if_unclear


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 10**6), st.integers(40, 200), st.integers(40, 200), st.booleans())
def test_a_mosaics_boxes_and_masks_lie_on_their_objects(seed, width, height, shrinks):
    rng, window = np.random.default_rng(seed), (96, 64)

    def draw():
        x, y = rng.integers(0, (width - 24, height - 24))
        mask = np.zeros((height, width), np.uint8)
        mask[y : y + 24, x : x + 24] = 1
        objects = Instances(np.array([[x, y, x + 24, y + 24]]), np.array([0]), masks=mask[None])
        whole = Sample.of(np.dstack([mask * 200] * 3), instances=objects)
        return RandomWindow(max(width, height), window, [1], 1.6, 1.3).apply(whole, rng)

    mixed = WindowMosaic(window, [1], shrinks).mix(draw(), draw, rng)
    assert np.less_equal(mixed.size, window).all()
    for box, mask in zip(mixed.objects.boxes, mixed.objects.masks, strict=True):
        left, top, right, bottom = np.rint(box).astype(int)
        assert mixed.image[top:bottom, left:right].mean() > 140
        assert mask[top:bottom, left:right].sum() > 0.8 * mask.sum() > 0
