"""COCO's AP of keypoints, and how far the points lie from their labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paddlekit.inference.evaluator import Details, Scores
from paddlekit.stored.thresholds import Thresholds
from paddlekit.structures import boxes as box_ops
from paddlekit.tasks.det.coco_metrics import KEYPOINT_LIMIT, Results, Truth, evaluate_coco
from paddlekit.tasks.det.keypoint_similarity import points_in, similarities
from paddlekit.tasks.det.matching import Scene, box_overlaps, scenes_of
from paddlekit.tasks.det.metrics import class_details
from paddlekit.tasks.det.resampling import ResampledPrecision
from paddlekit.tasks.review import mean_of_present

PCK_SHARE = 0.05
"""A point is correct within this share of the long side of its object's box."""


class _PointScene(Scene):
    """A scene whose objects overlap by their keypoints, or by one `point` alone."""

    point: int | None = None

    @property
    def _has_points(self) -> np.ndarray:
        flags = (record.get("keypoints", ())[2::3] for record in self.truths)
        chosen = slice(None) if self.point is None else slice(self.point, self.point + 1)
        return np.array([any(own[chosen]) for own in flags], bool)

    @property
    def is_scored(self) -> np.ndarray:
        return self._has_points & ~self.is_crowd

    def overlaps(self, field: str = "keypoints") -> np.ndarray:
        """As in COCO, a guess on an object without those points is no false alarm."""
        oks = similarities(self.guesses, self.truths, self.point)
        if self.is_scored.all() or not oks.size:
            return oks
        return np.where(self.is_scored, oks, box_overlaps(self.guesses, self.truths)[1] >= 0.5)


def resampled_precision(
    scenes: Sequence[Scene], class_count: int, point: int | None = None
) -> ResampledPrecision:
    own = [_PointScene(*scene) for scene in scenes]
    for scene in own:
        scene.point = point
    return ResampledPrecision(own, class_count, "keypoints", KEYPOINT_LIMIT)


class Placement(NamedTuple):
    """One true object with keypoints, and the prediction that is meant for it, if any."""

    truth: int
    guess: int | None
    errors: np.ndarray
    """Each point's, in pixels. It is NaN if not labelled, and infinite if the object was missed."""
    leeway: float
    """The error up to which a point is correct."""


def placements_in(scene: Scene, thresholds: Sequence[float], count: int) -> list[Placement]:
    """Pairs objects with the predictions that pass, the nearest first.

    A pair may be as far apart as its object is long, so that a bad pose counts as a large error,
    and is not left out as a miss.
    """
    true, found = points_in(scene.truths, count), points_in(scene.guesses, count)
    is_open = (scene.scores >= np.array(thresholds)[scene.classes]) & scene.is_first_class
    rows = np.flatnonzero(scene.is_required & (true[..., 2] > 0).any(axis=1)).tolist()
    sides = box_ops.sizes(box_ops.from_xywh([r["bbox"] for r in scene.truths])).max(axis=1)
    places = np.where(true[..., 2:] > 0, true[..., :2], np.nan)
    candidates = []
    for row in rows:
        guesses = np.flatnonzero(is_open & (scene.classes == scene.true_classes[row]))
        gaps = np.nanmean(np.linalg.norm(found[guesses, :, :2] - places[row], axis=2), axis=1)
        is_near = (gaps <= sides[row]) | (len(scene.truths) == len(guesses) == 1)
        candidates += [
            (gap, row, own) for gap, own in zip(gaps[is_near], guesses[is_near], strict=True)
        ]
    paired: dict[int, int] = {}
    for _, row, guess in sorted(candidates):
        if row not in paired and is_open[guess]:
            paired[row], is_open[guess] = int(guess), False

    def placement(row: int) -> Placement:
        guessed = found[paired[row], :, :2] if row in paired else np.inf
        errors = np.linalg.norm(guessed - places[row], axis=1)
        return Placement(row, paired.get(row), errors, PCK_SHARE * float(sides[row]))

    return list(map(placement, rows))


def _distance_scores(errors: np.ndarray, leeways: np.ndarray) -> dict[str, float | None]:
    labelled, measured = np.count_nonzero(~np.isnan(errors)), errors[np.isfinite(errors)]
    return {
        "pck": float(np.count_nonzero(errors <= leeways) / labelled) if labelled else None,
        "mean_error": float(measured.mean()) if len(measured) else None,
        "median_error": float(np.median(measured)) if len(measured) else None,
    }


def score_keypoints(truth: Truth, results: Results, chosen: Thresholds | None = None) -> Scores:
    """The metrics, and details whose `keypoints` has them for each point by its name."""
    details: Details = class_details(truth, results, chosen)[0]
    names, count = truth["categories"][0]["keypoints"], len(details["labels"])
    annotations = [
        {"keypoints": [0] * 3 * len(names), "num_keypoints": 0, **r} for r in truth["annotations"]
    ]
    evaluator = evaluate_coco({**truth, "annotations": annotations}, results, "keypoints")
    precision = evaluator.eval["precision"][..., 0, -1]  # [OKS, recalls, classes by id]
    order = [evaluator.params.catIds.index(category["id"]) for category in truth["categories"]]
    by_oks = np.where(precision < 0, np.nan, precision).mean(axis=1).T[order]
    each, loose = by_oks.mean(axis=1), by_oks[:, 0]

    scenes, thresholds = scenes_of(details), details["class_thresholds"]
    placed = [own for scene in scenes for own in placements_in(scene, thresholds, len(names))]
    errors = np.reshape([own.errors for own in placed], (-1, len(names)))
    leeways, once = np.array([own.leeway for own in placed]), np.ones(len(scenes), int)
    distances = _distance_scores(errors, leeways[:, None])
    summary = {
        "keypoint_map": mean_of_present(each),
        "keypoint_ap50": mean_of_present(loose),
        "pck": 0.0,
        **{name: value for name, value in distances.items() if value is not None},
    }
    by_point = {}
    for number, name in enumerate(names):
        support = int(np.count_nonzero(~np.isnan(errors[:, number])))
        average = resampled_precision(scenes, count, number)(once)[0] if support else None
        scores = _distance_scores(errors[:, number], leeways)
        by_point[name] = {"support": support, "keypoint_map": average, **scores}
    details.update(ap=np.nan_to_num(each).tolist(), ap50=np.nan_to_num(loose).tolist())
    return dict(summary), {**details, "summary": summary, "keypoints": by_point}
