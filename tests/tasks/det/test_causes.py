"""Each mistake gets its true cause. The predictions are made from real, overlapping labels."""

import collections
import functools

import numpy as np
import pytest

from paddlekit import tasks
from paddlekit.structures import boxes as box_ops
from paddlekit.structures import rotated
from paddlekit.structures.rle import RLE, Patch
from paddlekit.tasks.det.matching import box_overlaps, corners_in, pairs_in, scenes_of
from paddlekit.tasks.det.metrics import score_detections
from paddlekit.tasks.det.review import ObjectReview
from paddlekit.tasks.review import Cause
from paddlekit.workflows.reports.charts import threshold_charts

SETS = {
    "bccd_det": "det",
    "fruits_det": "det",
    "cards_det": "det",
    "thermal_obb": "obb",
    "nuclei_ins": "ins",
}
_MOST_TRIALS = 60


@functools.cache
def labels_of(folder):
    """Return the val labels as COCO's records, by image."""
    spec = tasks.named(SETS[folder.name])
    found = spec.data.read(folder, None)
    dataset = spec.data.dataset(found, found.splits["val"][:40], spec.transforms.plain())
    images = collections.defaultdict(list)
    for record in spec.data.prepared(dataset).to_coco()["annotations"]:
        images[record["image_id"]].append({**record, "image_id": 1, "difficult": 0})
    return list(images.values())


def with_mask(record, pixels):
    patch = Patch(0, 0, pixels.astype(np.uint8)).trimmed()
    mask = RLE.of_patch(patch, pixels.shape[::-1]).to_coco()
    return {**record, "segmentation": mask, "bbox": box_ops.to_xywh(patch.box[None])[0].tolist()}


def pixels_of(record):
    runs = RLE.of_coco(record["segmentation"])
    return runs.patch().dense(runs.size)


def is_mask(record):
    return isinstance(record.get("segmentation"), dict)


def with_corners(record, corners):
    moved = {"category_id": record["category_id"], "image_id": 1}
    moved["bbox"] = box_ops.to_xywh(rotated.extents(corners[None]))[0].tolist()
    return {**moved, "corners": corners.tolist()} if "corners" in record else moved


def stretch(record, start, end):
    """Return the part of an object from one share of its length to another, or a shifted copy."""
    if is_mask(record):
        pixels, (x, _, width, _) = pixels_of(record), record["bbox"]
        if end > 1:
            return with_mask(record, np.roll(pixels, round(start * width), axis=1))
        shares = (np.arange(pixels.shape[1]) + 0.5 - x) / width
        return with_mask(record, pixels * ((shares >= start) & (shares < end)))
    first, second, _, fourth = corners_in([record])[0]
    along, across = second - first, fourth - first
    near, far = first + start * along, first + end * along
    return with_corners(record, np.array([near, far, far + across, near + across]))


def joined(first, second):
    if is_mask(first):
        return with_mask(first, pixels_of(first) | pixels_of(second))
    points = corners_in([first, second]).reshape(-1, 2)
    upright = box_ops.corners(np.r_[points.min(0), points.max(0)][None], np.eye(3))[0]
    return with_corners(first, rotated.least_rectangle(points) if "corners" in first else upright)


def details_of(truths, guesses, classes=12):
    """The guesses come best first, unless they have scores."""
    results = [{"score": 0.99 - n / 1000, **guess} for n, guess in enumerate(guesses)]
    if not any(map(is_mask, results)):
        results = [{k: v for k, v in r.items() if k != "segmentation"} for r in results]
    categories = [{"id": number, "name": f"c{number}"} for number in range(classes)]
    truth = {"images": [{"id": 1}], "annotations": truths, "categories": categories}
    labels = [category["name"] for category in categories]
    return {"gt": truth, "bbox": results, "labels": labels, "files": ["a.jpg"]}


def causes(truths, guesses):
    review = ObjectReview(details_of(truths, guesses), [0.5] * 12)
    return sorted(error.cause.name for error in review.errors_in(0))


def neighbour_of(record, others):
    """Return the most overlapping label of its class, or else the nearest."""
    alike = [other for other in others if other["category_id"] == record["category_id"]]
    boxes = box_ops.from_xywh([r["bbox"] for r in [record, *alike]])
    return alike[box_ops.generalised_iou(boxes[0], boxes[1:]).argmax()] if alike else None


def over_two(one, rest):
    if other := neighbour_of(one, rest):
        return [one, *rest], [*(r for r in rest if r is not other), joined(one, other)]
    return None


def loose(one, rest):
    """A box that slips so far that it fits a neighbour is a second box on that one."""
    guess = stretch(one, 0.45, 1.45)
    return None if (box_overlaps([guess], rest)[0] >= 0.5).any() else ([one, *rest], [*rest, guess])


def recast(record):
    return {**record, "category_id": 11}


# From one label and the rest: the labels and the guesses, and the causes that a person would give.
CASES = {
    "in two parts": (
        lambda one, rest: ([one, *rest], [*rest, stretch(one, 0, 0.4), stretch(one, 0.6, 1)]),
        [["PART", "PART"]],
    ),
    "a part beside the whole": (
        lambda one, rest: ([one, *rest], [one, *rest, stretch(one, 0.3, 0.6)]),
        [["PART"]],
    ),
    # A box over two that overlap much is a hit on one of them.
    "one over two": (over_two, [["MERGED", "MERGED"], ["MERGED"]]),
    "loose": (loose, [["LOOSE"]]),
    "a second box": (
        lambda one, rest: ([one, *rest], [one, *rest, stretch(one, 0.38, 1.38)]),
        [["DOUBLE"]],
    ),
    "another class": (lambda one, rest: ([one, *rest], [*rest, recast(one)]), [["CONFUSED"]]),
    "a second class": (lambda one, rest: ([one, *rest], [one, *rest, recast(one)]), [["CONFUSED"]]),
    "faint": (lambda one, rest: ([one, *rest], [*rest, {**one, "score": 0.3}]), [["FAINT"]]),
    "unseen": (lambda one, rest: ([one, *rest], rest), [["MISSED"]]),
    "unlabelled": (lambda one, rest: (rest, [*rest, one]), [["FALSE"]]),
}


def trials(folder):
    """Take the labels that overlap others most, each with the rest of its image."""
    ranked = []
    for records in labels_of(folder):
        overlaps = box_overlaps(records, records)[0] - np.eye(len(records))
        for number, record in enumerate(records):
            # Where a label lies mostly in another, a person could not name the cause either.
            is_clear = (
                box_overlaps([record], records)[1].sum() < 1.5 and overlaps[number].max() < 0.33
            )
            if is_clear and min(record["bbox"][2:]) >= 10:
                rest = records[:number] + records[number + 1 :]
                ranked.append((overlaps[number].max(), record, rest))
    return [trial[1:] for trial in sorted(ranked, key=lambda trial: -trial[0])[:_MOST_TRIALS]]


@pytest.mark.parametrize("name", SETS)
def test_each_cause_on_real_labels(name, reference):
    chosen = trials(reference / "data" / name)
    for case, (make, expected) in CASES.items():
        found = [causes(*made) for trial in chosen if (made := make(*trial))]
        right = sum(own in expected for own in found)
        assert len(found) >= 5 and right >= 0.85 * len(found), (case, found)
        assert case == "unlabelled" or not any("FALSE" in own for own in found), case


def box(x, y, width, height, kind=0, **more):
    return {"image_id": 1, "category_id": kind, "bbox": [x, y, width, height], **more}


def test_the_words_and_the_advice_fit_the_cause():
    whole, twin = box(0, 0, 100, 20), box(110, 0, 100, 20)
    for guesses, words, advice in (
        ([twin, box(0, 0, 30, 20), box(60, 0, 30, 20)], "a box on a part of c0 (2 times)", "parts"),
        ([box(0, 0, 210, 20)], "one box over 2 labels of c0; c0 shares one box", "one by one"),
        ([twin, box(0, 8, 100, 20)], "a loose box on c0 (IoU 0.43)", "fits badly"),
        ([whole, twin, box(0, 8, 100, 20)], "c0 as a second box on c0", "second box"),
        ([twin, {**whole, "score": 0.3}], "c0 scored only 0.30", "--min-recall"),
        ([twin, {**whole, "category_id": 1}], "c0 taken for c1", "confused with c1"),
        ([whole, twin, box(0, 15, 100, 20)], "c0 beside a labelled one (IoU 0.14)", "label them"),
        ([whole, twin, box(0, 50, 100, 20)], "c0 where none is labelled", "label them"),
    ):
        review = ObjectReview(details_of([whole, twin], guesses), [0.5] * 12)
        assert words in review.mistakes()[0].description and advice in review.advice()
        assert ("label them" in review.advice()) == (advice == "label them")


def test_a_box_that_only_spans_a_slanted_mask_is_not_on_it():
    bar = np.abs(np.subtract(*np.mgrid[:60, :60])) < 3
    speck = np.pad(np.ones((8, 8)), ((2, 50), (48, 4)))
    label, guess = with_mask(box(0, 0, 0, 0), bar), with_mask(box(0, 0, 0, 0), speck)
    assert causes([label], [label, guess]) == ["FALSE"]
    assert causes([box(*label["bbox"])], [box(*label["bbox"]), box(*guess["bbox"])]) == ["PART"]


def random_details(seed):
    rng = np.random.default_rng(seed)
    truths = [
        box(*rng.uniform(0, 80, 2), *rng.uniform(5, 50, 2), int(rng.integers(3)))
        | {"iscrowd": 0, "difficult": 0, "area": 100}
        for _ in range(rng.integers(15))
    ]
    near = [r for r in truths for _ in range(rng.integers(3))]
    guesses = [
        box(*(r["bbox"] + rng.normal(0, 4, 4)).clip(1), r["category_id"], score=rng.uniform())
        for r in near
    ]
    return details_of(truths, [*guesses, box(5, 5, 60, 60, score=0.7)], classes=4)


@pytest.mark.parametrize("seed", range(20))
def test_every_label_and_guess_is_explained_once(seed):
    details = random_details(seed)
    (scene,), review = scenes_of(details), ObjectReview(details, [0.3] * 4)
    pairs = pairs_in(scene, scene.scores >= 0.3)
    assert sorted(p.truth for p in pairs if p.truth is not None) == list(range(len(scene.truths)))
    guesses = sorted(p.guess for p in pairs if p.guess is not None)
    assert guesses == np.flatnonzero(scene.scores >= 0.3).tolist()
    overlaps, inside = box_overlaps(scene.guesses, scene.truths)
    for pair in (pair for pair in pairs if pair.cause is Cause.FALSE):
        is_alike = scene.true_classes == scene.classes[pair.guess]
        assert (inside[pair.guess, is_alike] < 0.5).all() and (overlaps[pair.guess] < 0.5).all()
    (right, support, guessed), matrix = review.by_class(), review.confusion()
    assert (matrix.diagonal()[:-1] == right).all() and (matrix.sum(1)[:-1] == support).all()
    false, missed = np.sum([row[1:] for row in review.tables()["Causes"][1:]], axis=0)
    assert (false, missed) == (sum(guessed - right), sum(support - right))


@pytest.mark.parametrize("metric", ["COCO", "VOC"])
def test_each_ap_is_the_area_under_its_curve(metric):
    made = random_details(1)
    details = {**score_detections(made["gt"], made["bbox"], metric)[1], "files": ["a.jpg"]}
    review, has_any = ObjectReview(details), np.array(details["support"]) > 0
    columns, charts = review.class_scores(), threshold_charts(review)[:-1]
    np.testing.assert_allclose(columns["ap"].values[has_any], np.array(details["ap"])[has_any])
    assert np.nanmean(columns["ap50"].values) == pytest.approx(details["summary"]["bbox_ap50"])
    assert ("in percent" in columns["ap"].meaning) == (metric == "VOC")
    assert [chart.title.split()[-1] for chart in charts] == ["ap50", "ap"][: 1 + (metric == "COCO")]
    for chart in charts:
        areas = dict(zip(review.labels, columns[chart.title.split()[-1]].values, strict=True))
        for name, (_, precision) in list(chart.lines.items())[1:]:
            assert (
                name == f"{name[:2]} {areas[name[:2]]:.3f}" == f"{name[:2]} {precision.mean():.3f}"
            )
