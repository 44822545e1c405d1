"""Copies, frames and bursts stay on one side of a drawn split, and distinct images stay apart."""

import collections
from pathlib import Path

import cv2
import numpy as np
import pytest

import paddlekit as pdx
from paddlekit.data.discovery.layouts import read_folder
from paddlekit.data.splits import neighbours
from paddlekit.data.splits.fingerprints import copies_among
from paddlekit.data.splits.look_alikes import look_alikes
from paddlekit.io.imaging.images import write_image


def landscape(rng, side=160):
    """Generated, with coarse and fine detail as a photo has."""
    layers = (
        cv2.resize(rng.normal(0, 40, (n, n, 3)), (side, side), interpolation=cv2.INTER_CUBIC)
        for n in (4, 9, 20)
    )
    return 128 + sum(weight * layer for weight, layer in zip((1, 0.6, 0.3), layers, strict=True))


def shot(scene, rng, x=0, y=0, gain=1.0):
    window = scene[16 + y : 80 + y, 16 + x : 80 + x]
    return (window * gain + rng.normal(0, 3, window.shape)).clip(0, 255).astype(np.uint8)


def resized(rng):
    image = shot(landscape(rng), rng)
    return [cv2.resize(image, (side, side)) for side in (128, 60, 48)]


def burst(rng):
    scene = landscape(rng)
    return [shot(scene, rng, *rng.integers(-1, 2, 2), rng.uniform(0.9, 1.1)) for _ in range(5)]


def panning(rng):
    scene = landscape(rng)
    return [shot(scene, rng, 2 * frame) for frame in range(24)]


def still(rng):
    scene = landscape(rng)
    return [shot(scene, rng) for _ in range(20)]


def with_part(backdrop, rng, parts=3):
    image = shot(backdrop, rng)
    for _ in range(parts):
        cv2.circle(image, rng.integers(4, 60, 2).tolist(), 2, (250, 250, 250), -1)
    return image


def save(moments, rng, in_order=False):
    """Gives the moment of each file. Its class says nothing of what it shows."""
    count = sum(map(len, moments))
    numbers, moment_of = iter(range(count) if in_order else rng.permutation(count)), {}
    for moment, images in enumerate(moments):
        for image in images:
            path = Path("data", "ab"[moment % 2], f"IMG_{next(numbers)}.jpg")
            write_image(path, image)
            moment_of[path.name] = moment
    return moment_of


def drawn(seed):
    return [
        {Path(image).name for image, _ in pdx.datasets.load("data", split, seed=seed).file_list}
        for split in ("train", "val")
    ]


def written(seed):
    pdx.tools.split_folder("data", seed=seed)
    splits = read_folder("data").splits
    return [{image.name for image, _ in splits[split]} for split in ("train", "val")]


@pytest.mark.parametrize("split", [drawn, written])
@pytest.mark.parametrize(
    ("make", "count"), [(resized, 24), (burst, 16), (panning, 10), (still, 10)]
)
def test_one_moment_is_on_one_side(make, count, split):
    rng = np.random.default_rng(count)
    moment_of = save([make(rng) for _ in range(count)], rng, in_order=make is panning)
    train, val = split(seed=count)
    assert not {moment_of[name] for name in train} & {moment_of[name] for name in val}
    assert len(train) + len(val) == len(moment_of) and 0.1 <= len(val) / len(moment_of) <= 0.35


def test_one_video_for_each_class_gives_runs_of_frames_to_val():
    rng = np.random.default_rng(0)
    scenes = [landscape(rng), landscape(rng)]
    save([[shot(scene, rng, x) for x in range(80)] for scene in scenes], rng, in_order=True)
    held = {int(name[4:-4]) for name in drawn(0)[1]}
    assert 16 <= len(held) <= 56 and min(held) < 80 <= max(held)
    assert sum(frame + 1 in held for frame in held) > 0.7 * len(held)


@pytest.mark.parametrize("cameras", [1, 3])
def test_distinct_parts_on_fixed_backdrops_are_neither_grouped_nor_copies(cameras):
    rng = np.random.default_rng(cameras)
    for camera in range(cameras):
        backdrop = landscape(rng)
        for number in range(40):
            write_image(Path(f"data/{camera}_{number}.jpg"), with_part(backdrop, rng))
    images = sorted(Path("data").iterdir())
    assert max(map(len, look_alikes(images, [None] * len(images))), default=0) <= 10
    assert not copies_among(images[::2], images[1::2])


def test_parts_that_are_all_but_identical_still_give_each_class_a_val():
    rng = np.random.default_rng(0)
    backdrop = landscape(rng)
    moment_of = save(
        [[with_part(backdrop, rng, flaws) for _ in range(50)] for flaws in (0, 1)], rng
    )
    counts = collections.Counter(moment_of[name] for name in drawn(0)[1])
    assert 4 <= counts[0] <= 18 and 4 <= counts[1] <= 18


def test_the_search_finds_close_pairs_without_comparing_all(monkeypatch):
    rng, compared, exact = np.random.default_rng(0), [], neighbours.distances_between
    originals = rng.normal(size=(4000, 64)).astype(np.float32)
    vectors = np.concatenate([originals, originals + rng.normal(0, 0.05, originals.shape)])

    def counting(first, second):
        compared.append(len(first) * len(second))
        return exact(first, second)

    monkeypatch.setattr(neighbours, "distances_between", counting)
    found = neighbours.nearest(vectors, None, 2).positions
    assert (found[:4000, 0] == np.arange(4000, 8000)).mean() > 0.999
    assert (found[:, 0] != found[:, 1]).all() and sum(compared) <= 4096 * len(vectors)
