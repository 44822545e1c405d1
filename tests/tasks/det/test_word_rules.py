"""What is believed of a model that was given only words: thresholds, groups and doubts."""

import numpy as np
import pytest

from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.fusion import fused
from paddlekit.tasks.det.word_boxes import objects_in, passing, sure_and_doubtful, words_to_split
from paddlekit.tasks.det.word_thresholds import DEFAULT, Truth, choose

BOX, OTHER, FAR = (0, 0, 40, 60), (36, 0, 76, 60), (200, 0, 240, 60)
BOTH = (0, 0, 76, 60)


def boxes(*rows):
    """Each row is a box, a score and perhaps a word."""
    found = Instances(
        np.reshape([row[0] for row in rows], (-1, 4)).astype(np.float32),
        np.array([row[2] if len(row) > 2 else 0 for row in rows], np.int64),
        scores=np.array([row[1] for row in rows], np.float32),
    )
    return found.best_first()


def noise(count, seed=0):
    """The best scores of an absent word, with a tail like that measured on photos."""
    return np.random.default_rng(seed).lognormal(np.log(0.008), 0.95, count).clip(max=0.45)


def choice_for(scores):
    return choose([boxes((BOX, score)) for score in scores], 1)[0]


@pytest.mark.parametrize("count", [1, 20, 10_000])
def test_an_absent_word_is_not_found_and_its_threshold_is_above_its_noise(count):
    chosen = choice_for(scores := noise(count))
    assert not chosen.is_found and chosen.threshold > scores.max()


@pytest.mark.parametrize(("shown", "others"), [(1, 0), (20, 0), (3, 100), (20, 10_000)])
def test_a_word_is_found_in_all_images_or_in_few(shown, others):
    true = np.linspace(0.6, 0.4, shown)
    chosen = choice_for([*true, *noise(others)])
    assert chosen.is_found and chosen.threshold < true.min()
    assert (noise(others) >= chosen.threshold).sum() <= shown // 10


def test_each_word_has_its_own_threshold():
    high, low, absent = choose([boxes((BOX, 0.8), (FAR, 0.3, 1), (OTHER, 0.02, 2))] * 30, 3)
    assert high.threshold > 2 * low.threshold and low.is_found and not absent.is_found
    assert choose([], 1)[0].threshold == DEFAULT


def truth(*places, is_labelled=True):
    return Truth(boxes(*((box, 1) for box in places)), np.zeros((0, 4)), np.array([is_labelled]))


def test_labels_vouch_for_faint_boxes_and_expose_loud_ones():
    faint = [boxes((BOX, 0.03), (FAR, 0.008))] * 10
    (chosen,) = choose(faint, 1, [truth(BOX)] * 6)
    assert chosen.is_found and 0.008 < chosen.threshold <= 0.03 and chosen.f1 == 1
    assert not choose(faint, 1, [truth(BOX, is_labelled=False)] * 6)[0].is_found
    assert not choose([boxes((FAR, 0.7))] * 10, 1, [truth(BOX)] * 6)[0].is_found


def test_more_labels_move_the_threshold_further():
    found = [boxes((BOX, 0.8), (FAR, 0.45))] * 60
    none, few, many = (choose(found, 1, [truth(BOX)] * n)[0].threshold for n in (0, 3, 60))
    assert none < few < 0.45 < many < 0.8


def test_a_box_around_two_objects_is_split_unless_most_boxes_have_such_parts():
    pair, single = boxes((BOTH, 0.5), (BOX, 0.06), (OTHER, 0.04)), boxes((FAR, 0.5))
    splits = words_to_split([pair] * 3 + [single] * 9, 1)
    assert sorted(objects_in(pair, splits).found.boxes.tolist()) == [list(BOX), list(OTHER)]
    splits = words_to_split([pair] * 9 + [single] * 3, 1)
    assert objects_in(pair, splits).found.boxes.tolist() == [list(BOTH)]


def test_a_box_that_may_be_two_objects_is_neither_learned_nor_background():
    objects = objects_in(boxes((BOTH, 0.5), (BOX, 0.02), (OTHER, 0.008)), np.array([True]))
    sure, doubtful = sure_and_doubtful(objects, np.array([0.1]))
    assert not len(sure) and doubtful.tolist() == [list(BOTH)]


def test_faint_boxes_and_rival_words_are_doubtful_but_parts_are_not():
    part, third = (5, 5, 20, 20), (100, 0, 140, 60)
    raw = boxes((BOX, 0.6), (part, 0.35), (FAR, 0.15), (third, 0.5), (third, 0.45, 1))
    objects, least = objects_in(raw[[0, 1, 2, 4]], np.zeros(2, bool)), np.array([0.2, 0.2])
    sure, doubtful = sure_and_doubtful(objects, least)
    assert sure.boxes.tolist() == [list(BOX)]
    assert {tuple(box) for box in doubtful.tolist()} == {FAR, third}
    assert passing(objects.found, least).classes.tolist() == [0, 0]
    assert len(objects_in(boxes((BOX, 0.6), (part, 0.2)), np.zeros(1, bool)).found) == 1


@pytest.mark.parametrize("seed", range(20))
def test_nothing_that_passes_is_taught_as_background(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 100, (rng.integers(0, 40), 2))
    places = np.c_[corners, corners + rng.uniform(5, 60, corners.shape)]
    raw = boxes(*((box, rng.uniform(0.06, 0.9) ** 2, rng.integers(2)) for box in places))
    objects, least = objects_in(raw, np.array([True, False])), np.array([0.1, 0.3])
    sure, doubtful = sure_and_doubtful(objects, least)
    regions = np.r_[sure.boxes, doubtful]
    for x1, y1, x2, y2 in passing(objects.found, least).boxes:
        sides = np.minimum(regions[:, 2:], (x2, y2)) - np.maximum(regions[:, :2], (x1, y1))
        assert sides.clip(0).prod(axis=1).sum() >= 0.59 * (x2 - x1) * (y2 - y1)


def test_two_detectors_vote_on_their_own_scales():
    own, other = boxes((BOX, 0.6), (FAR, 0.6), (OTHER, 0.6, 1)), boxes(((2, 0, 42, 60), 0.1))
    joined = fused(own, np.array([0.6, 0.6]), other, np.array([0.1, np.inf]))
    assert joined.confidence == pytest.approx([0.5, 0.5, 0.25], abs=1e-4)
    assert joined.boxes[joined.classes == 0][0] == pytest.approx([1, 0, 41, 60], abs=1e-3)
