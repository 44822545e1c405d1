"""The gallery's arithmetic, on embeddings that are made by hand."""

import numpy as np
import pytest

from paddlekit.tasks.recognition import gallery as galleries
from paddlekit.tasks.recognition.gallery import DIGEST_BYTES, NO_CLASS, Gallery, Photos
from paddlekit.tasks.recognition.whitening import Whitening, similarities, unit

WIDTH = 512
PARTS = np.array([WIDTH // 2] * 2)


class World:
    """Classes that differ a little, under a few kinds of light that change a photo far more."""

    def __init__(self, classes, noise=1.0):
        self.rng, self.noise = np.random.default_rng(0), noise
        self.common, self.lights = self.rng.normal(size=WIDTH), self.rng.normal(size=(4, WIDTH))
        self.centres = self.rng.normal(size=(classes, WIDTH))

    def photos(self, classes):
        light = 1.5 * self.rng.normal(size=(len(classes), 4)) @ self.lights
        noise = self.noise * self.rng.normal(size=(len(classes), WIDTH))
        return unit((self.common + self.centres[classes] + light + noise).astype(np.float32))


def fitted(rows, classes, rate=0.05):
    files = [f"{number}.jpg" for number in range(len(rows))]
    photos = Photos.of(rows, list(classes), files, [bytes(DIGEST_BYTES)] * len(rows))
    return Gallery.fitted(photos, PARTS, rate)


def scores(gallery, rows):
    count = gallery.photos.classes.max() + 1
    return np.array([gallery.scores(gallery.compared(row)[1], count) for row in rows])


def test_the_similarity_is_the_cosine_under_the_shrunken_covariance():
    world, classes = World(5), np.arange(5).repeat(4)
    rows, queries = world.photos(classes), world.photos(np.arange(5))
    whitening = Whitening.of(rows, classes, PARTS, 0.0)
    a, b = (whitening.standardised(own).astype(float) for own in (queries, rows))
    spread = b - b.reshape(5, 4, -1).mean(1).repeat(4, 0)
    root = np.linalg.cholesky(np.linalg.inv(spread.T @ spread + 0.03 * np.eye(WIDTH)))
    found = similarities(whitening.queries(queries), whitening.keys(rows))
    np.testing.assert_allclose(found, unit(a @ root) @ unit(b @ root).T, atol=1e-3)


def test_it_overlooks_what_varies_within_classes():
    world, classes, asked = World(30), np.arange(30).repeat(3), np.arange(30).repeat(4)
    rows, queries = world.photos(classes), world.photos(asked)
    assert (classes[(queries @ rows.T).argmax(1)] == asked).mean() < 0.6
    assert (scores(fitted(rows, classes), queries).argmax(1) == asked).mean() > 0.95


@pytest.mark.parametrize("rate", [0.02, 0.2])
def test_no_more_than_about_the_stated_share_of_known_things_is_rejected(rate):
    world, classes = World(60, noise=2), np.arange(40).repeat(6)
    gallery = fitted(world.photos(classes), classes, rate)
    known, others = (scores(gallery, world.photos(own)) for own in (classes, np.arange(40, 60)))
    assert (known.max(1) < 0.5).mean() <= 1.5 * rate
    assert (others.max(1) < 0.5).mean() >= 0.4


def test_a_higher_rate_gives_a_higher_limit():
    world, classes = World(8), np.arange(8).repeat(3)
    rows = world.photos(classes)
    limits = [fitted(rows, classes, rate).limit[0] for rate in (0.001, 0.05, 0.5)]
    assert 0 < limits[0] < limits[1] < limits[2] < 1


def test_shots_of_one_scene_do_not_tighten_the_threshold():
    world, classes = World(20), np.arange(20).repeat(2)
    rows = world.photos(classes)
    twice = fitted(rows.repeat(2, 0), classes.repeat(2))
    assert twice.left_out.known.max() < 0.9
    assert twice.limit[0] < 1.3 * fitted(rows, classes).limit[0]


@pytest.mark.parametrize("sizes", [[1], [1, 1], [5], [1, 9], [1] * 7, [2, 2]])
def test_the_smallest_galleries_know_their_photos_and_reject_other_things(sizes):
    classes = np.arange(len(sizes)).repeat(sizes)
    rng, rows = np.random.default_rng(1), World(len(sizes)).photos(classes)
    gallery = fitted(rows, classes)
    own = scores(gallery, rows)
    assert (own.argmax(1) == classes).all() and (own.max(1) > 0.5).all()
    assert scores(gallery, unit(rng.normal(size=(20, WIDTH)).astype(np.float32))).max() < 0.5


def test_identical_and_blank_photos_give_finite_scores():
    for rows in (np.ones((4, WIDTH), np.float32), np.zeros((4, WIDTH), np.float32)):
        assert np.isfinite(scores(fitted(unit(rows), [0, 0, 1, 1]), unit(rows))).all()


def test_photos_of_an_unknown_look_alike_get_it_rejected():
    world, classes = World(11), np.arange(10).repeat(4)
    world.centres[10] = 0.7 * world.centres[0] + 0.7 * world.centres[10]
    rows, twins, originals = (world.photos(own) for own in (classes, [10] * 23, [0] * 20))
    before = fitted(rows, classes)
    after = fitted(np.vstack([rows, twins[:3]]), [*classes, *[NO_CLASS] * 3])
    assert (scores(before, twins[3:]).max(1) > 0.5).mean() > 0.8
    assert (scores(after, twins[3:]).max(1) > 0.5).mean() < 0.2
    assert (scores(after, originals)[:, 0] > 0.5).mean() > 0.8


def test_among_many_classes_those_outside_the_sample_are_found_as_well(monkeypatch):
    monkeypatch.setattr(galleries, "_MOST_ROWS", 64)
    monkeypatch.setattr(galleries, "_ROWS_AMONG_MANY", 64)
    world, classes = World(100), np.arange(100).repeat(3)
    gallery = fitted(world.photos(classes), classes)
    found = scores(gallery, world.photos(np.arange(100)))
    assert len(gallery.whitening.directions) <= 64
    assert ((found.argmax(1) == np.arange(100)) & (found.max(1) > 0.5)).mean() > 0.93


def test_a_large_class_leaves_room_for_the_small_ones_in_the_sample(monkeypatch):
    monkeypatch.setattr(galleries, "_MOST_ROWS", 32)
    groups = np.array([0] * 200 + [1, 2, 2])
    assert np.bincount(groups[galleries._sample(groups, 3)]).tolist() == [29, 1, 2]
