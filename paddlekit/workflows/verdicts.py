"""An evaluation at the shipped thresholds: each class's counts, and each image's verdict."""

from collections.abc import Collection, Mapping, Sequence
from typing import TypedDict

import numpy as np

from paddlekit.data.formats.good_parts import names_good_parts
from paddlekit.data.labels.rasterize import BACKGROUNDS
from paddlekit.structures.operating_point import ClassScores
from paddlekit.tasks.review import OWN_COLUMNS, Review

ClassRow = dict[str, float | None]
"""A class's numbers by name. One that the images can't measure is None."""

COUNTS = ("support", "found", "missed", "false_alarms")
SHARES = ("precision", "recall", "f1")
REJECTIONS = ("good_rejected", "bad_passed", "false_reject_rate", "escape_rate")


class ImageVerdict(TypedDict):
    """The two verdicts are None where nothing says what a good part is."""

    image: str
    rejected: bool | None
    should_be_rejected: bool | None
    found: int
    missed: int
    false_alarms: int


def _counted(found: int, support: int, given: int) -> ClassRow:
    return {
        "precision": found / max(1, given) if support or given else None,
        "recall": found / support if support else None,
        "f1": 2 * found / (support + given) if support else None,
        "support": support,
        "found": found,
        "missed": support - found,
        "false_alarms": given - found,
    }


def class_rows(review: Review, wanted: Collection[str] = ()) -> dict[str, ClassRow]:
    """A column that the details lack takes time to work out, and is given only if `wanted`."""
    details, rows = dict(review.details), {}
    if further := set(wanted) & set(OWN_COLUMNS) - set(details):
        columns = review.class_scores()
        details.update({name: columns[name][0].tolist() for name in further & set(columns)})
    lacking = set(details.get("only_in_data", ()))
    for number, counts in enumerate(review.by_class().astype(np.int64).T.tolist()):
        name, is_there = review.labels[number], counts[1] > 0
        if name in lacking and not is_there:
            continue
        own = {k: details[k][number] if is_there else None for k in OWN_COLUMNS if k in details}
        rows[name] = {**own, **_counted(*counts)}
        if review.thresholds:
            rows[name]["threshold"] = None if name in lacking else review.thresholds[number]
    return rows


def kind_rows(scores: ClassScores, threshold: float) -> dict[str, ClassRow]:
    """The recall of each kind of defect. A false alarm has no kind, so there is no precision."""
    rows = {}
    for name, own in scores.by_kind().items():
        found = int((own.positives > threshold).sum())
        row = _counted(found, len(own.positives), found)
        rows[name] = {key: row[key] for key in ("recall", "support", "found", "missed")}
    return rows


def good_classes(review: Review) -> list[int]:
    """The ids of the classes that mean that nothing is wrong, such as `ok` or the background."""
    if "has_predictions" in review.details:  # Any object is a finding, whatever it is called.
        return []
    is_unnamed = review.labels == list(map(str, range(len(review.labels))))
    if is_unnamed and "image_pixels" in review.details:
        return [0]
    names = (name.lower() for name in review.labels)
    return [n for n, name in enumerate(names) if name in BACKGROUNDS or names_good_parts(name)]


def image_verdicts(review: Review) -> list[ImageVerdict]:
    """An image is rejected if the model gives it anything but a good class."""
    good, (images, classes, *counts) = good_classes(review), review.tally
    # An image that was scored in tiles is listed once for each.
    places = {name: place for place, name in enumerate(dict.fromkeys(review.files))}
    place_of = np.array([places[name] for name in review.files], np.int64)
    is_finding = ~np.isin(classes, good)
    right, support, given = (
        np.bincount(place_of[images], own * is_finding, len(places)).astype(np.int64)
        for own in counts
    )
    shown = np.bincount(place_of, review.details.get("has_predictions", [0] * len(place_of)))
    has_verdict = bool(good) or not review.gives_one_class
    verdicts: list[ImageVerdict] = []
    for name, n in places.items():
        # With nothing but boxes on ignored regions, nobody can say whether it is a good part.
        is_known = has_verdict and bool(support[n] or given[n] or not shown[n])
        verdicts.append(
            {
                "image": name,
                "rejected": bool(given[n] or shown[n]) if has_verdict else None,
                "should_be_rejected": bool(support[n]) if is_known else None,
                "found": int(right[n]),
                "missed": int(support[n] - right[n]),
                "false_alarms": int(given[n] - right[n]),
            }
        )
    return verdicts


def rejections(verdicts: Sequence[ImageVerdict]) -> dict[str, float | None]:
    good, bad = (
        [bool(own["rejected"]) for own in verdicts if own["should_be_rejected"] is truth]
        for truth in (False, True)
    )
    rejected, passed = sum(good), len(bad) - sum(bad)
    return {
        "good_images": len(good),
        "good_rejected": rejected if good else None,
        "false_reject_rate": rejected / len(good) if good else None,
        "bad_images": len(bad),
        "bad_passed": passed if bad else None,
        "escape_rate": passed / len(bad) if bad else None,
    }


def rejection_line(counts: Mapping[str, float | None]) -> list[str]:
    """The verdicts in a sentence, if the images have both kinds, as an inspection's do."""
    if not (counts["good_images"] and counts["bad_images"]):
        return []
    return [
        "As a verdict on each image, it passes {bad_passed} of {bad_images} that it should reject, "
        "and rejects {good_rejected} of {good_images} that it should pass.".format(**counts)
    ]
