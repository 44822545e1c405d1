"""A threshold for a recall: where it lies, and whether its intervals hold on new images."""

import numpy as np
import pytest

from paddlekit.inference import recall_report
from paddlekit.structures.margins import share_on_new
from paddlekit.structures.operating_point import NEVER, ClassScores, point_at, threshold_for


def scores_of(positives, negatives=(), **more):
    """Each score has an image of its own."""
    images = np.arange(len(positives) + len(negatives))
    true, false = np.split(images, [len(positives)])
    return ClassScores(np.array(positives), true, np.array(negatives), false, len(images), **more)


def drawn(rng, images, each, shared, unfindable):
    """`shared` is the part of the scores' variance that an image's objects have in common."""
    mood = rng.normal(size=images)
    owners, others = (np.repeat(np.arange(images), rng.poisson(n, images)) for n in (each, 3))
    true, false = (
        np.sqrt(shared) * mood[own] + np.sqrt(1 - shared) * rng.normal(size=len(own))
        for own in (owners, others)
    )
    true, false = 1 / (1 + np.exp(-true - 1)), 1 / (1 + np.exp(-false + 1))
    true[rng.random(len(true)) < unfindable] = NEVER
    return ClassScores(true, owners, false, others, images)


@pytest.mark.parametrize(
    "kind",
    [(12, 1, 0, 0), (60, 1, 0, 0), (30, 12, 0.3, 0.01), (30, 12, 0.9, 0), (10, 40, 0.5, 0.1)],
    ids=["few", "independent", "clustered", "whole images", "out of reach"],
)
def test_the_intervals_hold_on_new_images(kind):
    rng, rows = np.random.default_rng(0), []
    for _ in range(200):
        known, new = drawn(rng, *kind), drawn(rng, *kind)
        stated = point_at(known, threshold := threshold_for(known, 0.95))
        met = point_at(new, threshold)
        (low, high), (fewest, most) = stated.recall_interval, stated.false_alarm_interval
        alarms = met.false_alarms / met.images
        rows.append((low <= met.recall <= high, fewest <= alarms <= most, high - low))
    recall_within, alarms_within, width = np.mean(rows, axis=0)
    assert recall_within >= 0.94 and alarms_within >= 0.92
    assert width < (0.55 if kind[0] < 20 else 0.25)


def test_new_objects_get_the_recall_on_average():
    rng = np.random.default_rng(0)
    sets = (scores_of(rng.random(40), rng.random(2000)) for _ in range(500))
    assert 0.95 <= np.mean([1 - threshold_for(own, 0.95) for own in sets]) < 0.96


def test_it_goes_as_low_as_costs_nothing():
    scores = scores_of([0.9] * 97 + [0.8, 0.7, 0.2], [0.3, 0.1])
    assert threshold_for(scores, 0.9) == pytest.approx(0.5, abs=0.011)
    assert 0.1 < threshold_for(scores, 1) < 0.2


@pytest.mark.parametrize("score", [1.0, 0.99999, 0.5, 0.123456, 1e-5])
def test_rounding_can_not_lose_the_last_object(score):
    threshold = threshold_for(scores_of([score], [score * (1 - 1e-9)]), 1)
    assert score * 0.6 < np.float32(threshold) < np.float32(score) - 1e-6


def test_every_kind_of_defect_gets_the_recall():
    scores = scores_of([0.9] * 99 + [0.4], [0.6, 0.2], kinds=["dent"] * 99 + ["crack"])
    assert 0.2 < threshold_for(scores, 0.9) < 0.4
    assert threshold_for(scores._replace(kinds=()), 0.9) > 0.6


def test_an_interval_by_hand():
    # After 8 of 8, the chance of at most 3 of 8 is 0.013, and of at most 4 it is 0.038.
    assert share_on_new(8, 8) == (0.5, 1) and share_on_new(0, 8) == (0, 0.5)
    assert share_on_new(80, 80, clustered=10) == (0.5, 1)


def test_two_photos_are_no_sample_however_full():
    owners, none = np.arange(200) % 2, np.zeros(0)
    scores = ClassScores(np.r_[[0.9] * 190, [NEVER] * 10], owners, none, none, 2)
    report = recall_report.measured({0: scores}, {0: 0.5}, ["dent"], 0.95)
    barely, wide = recall_report.shortfalls(report)
    assert report["classes"]["dent"]["recall_interval"][0] < 0.5 and "only just" in barely
    assert "2 images can't show" in wide and "would be 0.89" in wide


def test_what_is_not_reached_is_said():
    classes = {
        0: scores_of([0.9] * 30, [0.95, 0.1]),
        1: scores_of([0.9] * 20 + [NEVER] * 10, [0.1, 0.1]),
        2: scores_of([0.9] * 5),
        3: scores_of([]),
        4: scores_of([NEVER] * 2),
    }
    names = ["fine", "faint", "rare", "absent", "new"]
    report = recall_report.measured(classes, dict.fromkeys(range(4), 0.5), names, 0.95)
    assert (report["good_rejected"], report["good_images"]) == (1, 2)
    faint, new, rare, absent = recall_report.shortfalls(report)
    assert "can't be reached for faint" in faint and "20 of 30" in faint
    assert "no class new" in new and "no absent" in absent
    assert "rare (5 of 5 found)" in rare and "at least 19" in rare
