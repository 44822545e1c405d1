"""Keypoints under transforms, against the pixels that they were labelled on."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pose_support import FIELD, decoder, perfect_maps, sample_with
from property_support import examples

from paddlekit.det import transforms as T
from paddlekit.preprocessing import geometry, shared
from paddlekit.tasks.det.transforms.windows import RandomWindow, WindowMosaic
from paddlekit.tasks.keypoints.transforms import TiltedWindow

SIZE, SPOT = (96, 72), 2.5
POINTS = st.lists(st.tuples(st.floats(12, 84), st.floats(12, 60)), min_size=3, max_size=3)


def spotted(places):
    """Each point has a channel to itself, with a soft spot whose centre is the point."""
    ys, xs = np.indices(SIZE[::-1]) + 0.5
    spots = [255 * np.exp(-((xs - x) ** 2 + (ys - y) ** 2) / (2 * SPOT**2)) for x, y in places]
    points = [(x, y, 1) for x, y in places]
    return sample_with(points, [4, 4, 92, 68], image=np.dstack(spots).astype(np.float32))


def step(transform):
    return lambda sample, rng: transform.apply(sample, rng)


def mixed(mixing):
    blank = sample_with([], [], SIZE)
    return lambda sample, rng: mixing.mix(sample, lambda: blank, rng)


STEPS = {
    "flip": step(T.RandomHorizontalFlip(1)),
    "vertical flip": step(T.RandomVerticalFlip(1)),
    "quarter turn": step(shared.RandomQuarterTurn()),
    "resize": step(T.Resize([110, 70])),
    "resize by short": step(T.ResizeByShort(80, 200)),
    "resize by long": step(T.ResizeByLong(120)),
    "smooth resize": step(T.SmoothResize([90, 100])),
    "padding": step(T.Padding(32)),
    "expand": step(T.RandomExpand(1.3, 1, [0, 0, 0])),
    "crop": step(T.RandomCrop(scaling=[0.7, 1], allow_no_crop=False)),
    "window": step(RandomWindow(110, (80, 80), [1.0], 1.2, 1.2)),
    "tilted window": step(TiltedWindow(100, (96, 96), [1.0], 1.2, 1.2, 45)),
    "rotation": lambda sample, rng: geometry.rotate(sample, rng.uniform(-180, 180)),
    "mosaic": mixed(T.Mosaic((0.9, 1.1))),
    "window mosaic": mixed(WindowMosaic((96, 96), [1.0])),
    "cutmix": mixed(T.Cutmix(prob=1)),
}
UNMIXED = [name for name in STEPS if "mosaic" not in name and name != "cutmix"]


@examples(300)
@given(POINTS, st.lists(st.sampled_from(sorted(STEPS)), min_size=1, max_size=4), st.integers(0, 99))
def test_after_any_chain_of_transforms_a_point_still_lies_on_its_pixel(places, chain, seed):
    sample, rng = spotted(places), np.random.default_rng(seed)
    for name in chain:
        sample = STEPS[name](sample, rng)
    # In a mirror, the left ear's name goes to the spot that was the right ear.
    is_mirrored = sum("flip" in name for name in chain) % 2
    for points in sample.objects.fields[FIELD] if len(sample.objects) else ():
        for (x, y, score), channel in zip(
            points, (0, 2, 1) if is_mirrored else range(3), strict=True
        ):
            if score:
                assert 0 <= x <= sample.size[0] and 0 <= y <= sample.size[1]
                plane = np.ascontiguousarray(sample.image[..., channel], np.float32)
                around = cv2.getRectSubPix(plane, (3, 3), (x - 0.5, y - 0.5))
                is_whole = around.min() > 0.3 * around.max()  # An edge may pass through a spot.
                assert around.max() > (150 if is_whole else 20)


@examples(100)
@given(POINTS, st.lists(st.sampled_from(UNMIXED), max_size=3), st.integers(0, 99))
def test_a_point_maps_back_to_where_it_was_labelled(places, chain, seed):
    sample, rng = spotted(places), np.random.default_rng(seed)
    for name in chain:
        sample = STEPS[name](sample, rng)
    for points in sample.objects.fields[FIELD] if len(sample.objects) else ():
        back = FIELD.moved(points[None], geometry.to_source(sample))[0, :, :2]
        assert back == pytest.approx(np.array(places), abs=1e-2)


@examples(60)
@given(st.lists(st.tuples(st.floats(2, 62), st.floats(2, 46)), min_size=3, max_size=3))
def test_a_place_comes_back_from_its_heat_map_finer_than_a_cell(places):
    sample = sample_with([(x, y, 1) for x, y in places], [0, 0, 64, 48])
    rough = sample.objects.fields[FIELD] + np.float32([5, 5, 0])
    outputs = [sample.objects.boxes, np.ones((1, 1), "f4"), rough, perfect_maps(sample)]
    (found,) = decoder().result(outputs, sample).keypoints
    assert np.abs(found[:, :2] - places).max() < 0.4  # A cell has 4 pixels.
    assert (found[:, 2] > 0.95).all()
