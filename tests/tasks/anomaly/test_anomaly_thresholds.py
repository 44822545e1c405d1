"""Where an anomaly detector's verdict changes, and what is said of it."""

import numpy as np
import pytest

from paddlekit.tasks.anomaly import memory_bank, thresholds
from paddlekit.tasks.anomaly.metrics import score_images
from paddlekit.tasks.anomaly.result import AnomalyResult
from paddlekit.tasks.anomaly.review import AnomalyReview


def scores_around(rng, centre, count):
    distances = np.exp(rng.normal(centre, 0.2, count))
    return distances / (distances + 1)


def review_of(defects, scores, threshold=0.5, **more):
    details = score_images(defects, np.array(scores), threshold, None)[1]
    files = [f"{number}.png" for number in range(len(scores))]
    return AnomalyReview({"labels": ["good", "anomaly"], "files": files, **details, **more})


@pytest.mark.parametrize("count", [3, 5, 10, 20])
@pytest.mark.parametrize("spread", [0.15, 0.25])
def test_a_few_good_images_give_about_the_rate_that_was_asked(count, spread):
    rng = np.random.default_rng(count)
    new, *known = (np.exp(rng.normal(-2, spread, size)) for size in [4000] + [count] * 200)
    rate = np.mean([(new > thresholds.good_limit(own, 0.05)).mean() for own in known])
    assert 0.01 < rate < 0.11  # The highest of three would give 0.25.


def test_neither_copies_nor_one_odd_photo_carry_the_limit_away():
    usual = np.array([0.09, 0.1, 0.1, 0.11])
    limit = thresholds.good_limit(usual, 0.05)
    assert thresholds.good_limit(np.append(usual, [0, 0, 0]), 0.05) == limit
    assert limit < thresholds.good_limit(np.append(usual, 0.9), 0.05) < 0.2
    assert thresholds.good_limit(np.zeros(3), 0.05) == memory_bank.LEAST_LIMIT


@pytest.mark.parametrize("count", [3, 19, 60])
def test_a_lower_rate_never_lowers_the_limit(count):
    distances = np.exp(np.random.default_rng(count).standard_t(3, count) * 0.3 - 2)
    limits = [thresholds.good_limit(distances, rate) for rate in (0.05, 0.02, 0.01, 1e-3, 1e-5)]
    assert limits == sorted(limits)


@pytest.mark.parametrize("seed", range(5))
def test_defects_under_the_limit_pull_the_threshold_down(seed):
    rng = np.random.default_rng(seed)
    good, broken = scores_around(rng, -1.3, 20), scores_around(rng, -0.3, 8)
    assert (broken <= 0.5).sum() >= 5
    threshold = thresholds.balanced_threshold(good, broken, 0.05)
    assert (scores_around(rng, -0.3, 1000) > threshold).mean() > 0.9
    assert (scores_around(rng, -1.3, 1000) > threshold).mean() < 0.1


def test_the_threshold_moves_only_for_cause():
    def chosen(good, defective):
        return thresholds.balanced_threshold(np.array(good), np.array(defective), 0.05)

    assert chosen([0.3, 0.4, 0.45], [0.95]) == chosen([], [0.9]) == chosen([0.6], []) == 0.5
    assert 0.56 < chosen([0.5, 0.52, 0.54, 0.55, 0.56], [0.95]) < 0.7  # and not halfway to it
    assert 0.42 < chosen([0.3, 0.4, 0.41, 0.42], [0.423, 0.424, 0.6]) < 0.423
    assert chosen([], [0.05, 0.8, 0.9, 0.9]) == 0.5  # One hopeless defect rejects no good parts.


def test_cross_validation_does_not_flatter_a_threshold():
    """With scores that say nothing, a threshold seems to beat chance only on its own images."""
    truth, own, fair = np.arange(16) < 8, [], []
    for seed in range(25):
        scores = scores_around(np.random.default_rng(seed), -0.2, 16)
        threshold = thresholds.balanced_threshold(scores[~truth], scores[truth], 0.05)
        own.append(np.mean((scores > threshold) == truth))
        fair.append(np.mean(thresholds.verdicts_as_if_new(scores, truth, 0.05) == truth))
    assert np.mean(fair) < 0.53 < 0.55 < np.mean(own)


def test_each_kind_has_its_recall_and_its_misses_are_marked():
    review = review_of([None, "dent", "dent", "crack", "crack"], [0.2, 0.9, 0.8, 0.7, 0.3])
    _, crack, dent = review.tables()["Kinds of defect"]
    assert crack[:3] == ["crack", 2, 0.5] and crack[-1] == "1 MISSED"
    assert dent[:3] == ["dent", 2, 1.0] and dent[-1] == "all found"
    assert "Found 3 of 4 defective images (75%)" in review.verdict()
    assert "It missed 1 of 2 crack." in review.verdict()
    assert review.errors_in(4)[0].why == "missed crack: anomaly score 0.30, limit 0.50"


def test_the_verdict_says_what_its_images_can_not_show():
    assert "how many defects it finds" in review_of([None], [0.2]).verdict()
    assert "how many of those it rejects" in review_of(["dent"], [0.9]).verdict()
    said = review_of([None, "dent"], [0.2, 0.4], 0.3, rejected_as_if_new=[False, False]).verdict()
    assert "Found 1 of 1 defective image (100%)." in said and "flatters" in said
    assert "Found 0 of 1 defective image (0%); on others like them, expect" in said


@pytest.mark.parametrize(
    ("score", "words"),
    [
        (0.158, "good (anomaly score 0.16, limit 0.43)"),
        (0.4304, "anomaly (anomaly score 0.4304, limit 0.4300)"),
    ],
)
def test_a_result_names_its_score_and_gives_the_limit(score, words):
    names, heat = np.array(["good", "anomaly"]), np.full((4, 4), score, np.float32)
    result = AnomalyResult(names=names, size=(8, 8), threshold=0.43, _score=score, _heat=heat)
    assert result.summary() == words
    assert result.to_json()[0]["threshold"] == result.to_rows()[0]["threshold"] == 0.43
