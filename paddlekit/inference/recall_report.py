"""Says what thresholds for a recall give, what they cost, and how sure that is."""

import math
from collections.abc import Iterator, Mapping, Sequence

import msgspec
import numpy as np
from typing_extensions import NotRequired, TypedDict

from paddlekit.runtime import logging
from paddlekit.runtime.checks import counted, first_few
from paddlekit.runtime.tables import table
from paddlekit.stored.card import ModelCard
from paddlekit.structures.margins import Interval, share_on_new
from paddlekit.structures.operating_point import ClassScores, fewest_to_show, hits_needed, point_at

_FEW_IMAGES, _MANY_IN_AN_IMAGE = 10, 3


class ClassPoint(TypedDict):
    """One class at its threshold, which is None if the model lacks the class."""

    threshold: float | None
    found: int
    support: int
    recall_interval: list[float]
    false_alarms: int
    false_alarms_per_image_interval: list[float]
    good_rejected: int
    outscored: NotRequired[int]
    """The missed objects that have a box of this class, but get another that scores higher."""


class RecallReport(TypedDict):
    """model.yml's `operating_point`. Intervals are 95% ones, for as many new images."""

    min_recall: float
    images: int
    good_images: int
    good_rejected: int
    good_rejected_interval: list[float]
    classes: dict[str, ClassPoint]


def rounded(interval: Interval) -> list[float]:
    """An interval in three places. It is rounded outwards, so that it promises no more."""
    low, high = (round(1000 * end, 6) for end in interval)
    return [math.floor(low) / 1000, math.ceil(high) / 1000]


def measured(
    classes: Mapping[int, ClassScores],
    thresholds: Mapping[int, float],
    names: Sequence[str],
    recall: float,
) -> RecallReport:
    """A class that has kinds, as anomalies have kinds of defect, gets a row for each."""
    images = max(own.images for own in classes.values())
    is_good, is_rejected = np.ones(images, bool), np.zeros(images, bool)
    for own in classes.values():
        is_good[own.positive_images] = False
    rows: dict[str, ClassPoint] = {}
    for number, scores in classes.items():
        threshold = thresholds.get(number, math.inf)
        alarmed = np.unique(scores.negative_images[scores.negatives >= threshold]).astype(int)
        is_rejected[alarmed] = True
        for name, own in (scores.by_kind() or {names[number]: scores}).items():
            point = point_at(own, threshold)
            rows[name] = {
                "threshold": thresholds.get(number),
                "found": point.found,
                "support": point.support,
                "recall_interval": rounded(point.recall_interval),
                "false_alarms": point.false_alarms,
                "false_alarms_per_image_interval": rounded(point.false_alarm_interval),
                "good_rejected": int(is_good[alarmed].sum()),
            }
            if own.outscored:
                rows[name]["outscored"] = own.outscored
    good, rejected = int(is_good.sum()), int((is_good & is_rejected).sum())
    return {
        "min_recall": recall,
        "images": images,
        "good_images": good,
        "good_rejected": rejected,
        "good_rejected_interval": rounded(share_on_new(rejected, good)),
        "classes": rows,
    }


def _span(interval: Sequence[float]) -> str:
    return f"{interval[0]:.3f} to {interval[1]:.3f}"


def _row(name: str, own: ClassPoint, report: RecallReport) -> list[object]:
    is_seen, threshold = own["support"] > 0, own["threshold"]
    return [
        name,
        "-" if threshold is None else f"{threshold:g}",
        f"{own['found']} of {own['support']}",
        f"{own['found'] / own['support']:.3f}" if is_seen else "-",
        _span(own["recall_interval"]) if is_seen else "-",
        own["false_alarms"],
        f"{own['false_alarms'] / report['images']:.2f}",
        "{:.2f} to {:.2f}".format(*own["false_alarms_per_image_interval"]),
        f"{own['good_rejected']} of {report['good_images']}" if report["good_images"] else "-",
    ]


def title(report: RecallReport) -> str:
    images = counted(report["images"], "image")
    return f"Thresholds for a recall of {report['min_recall']:g}, set on {images}"


def class_table(report: RecallReport) -> list[Sequence[object]]:
    header = ["class", "threshold", "found", "recall", "on new images", "false alarms"]
    header += ["per image", "on new images", "good rejected"]
    return [header, *(_row(name, own, report) for name, own in report["classes"].items())]


def cost(report: RecallReport) -> str:
    said = "No image here is a good part, so the share of those that are rejected is unknown."
    if good := report["good_images"]:
        said = "They reject {} of {}; on new ones, expect {:.1%} to {:.1%}.".format(
            report["good_rejected"], counted(good, "good image"), *report["good_rejected_interval"]
        )
    return f"{said} The ranges are 95% intervals for as many new images."


def stored_in(card: ModelCard) -> RecallReport | None:
    """What was measured when the card's thresholds were set for a recall, if they still stand."""
    try:
        return msgspec.convert(card.operating_point, RecallReport)
    except msgspec.ValidationError:
        return None


def _few_images(report: RecallReport) -> Iterator[str]:
    """A few large photos may hold many objects, and still not show how photos differ."""
    images = report["images"]
    alike = [
        f"{_span(rounded(share_on_new(own['found'], own['support'])))} for {name}"
        for name, own in report["classes"].items()
        if own["threshold"] is not None and own["support"] > _MANY_IN_AN_IMAGE * images
    ]
    if alike and images < _FEW_IMAGES:
        yield (
            f"The intervals are wide because {counted(images, 'image')} can't show how much images "
            f"differ, so add more. If all were alike, the recall would be {first_few(alike, 20)}."
        )


def _cause(name: str, own: ClassPoint) -> str:
    """Say why a lower threshold does not help. AP ranks second classes, so it may look better."""
    if outscored := own.get("outscored"):
        return (
            f"On {outscored} of those missed it has a box of {name}, but another class scores "
            "higher there, and an object gets only its best class. AP still counts such boxes."
        )
    return "No usable threshold finds more."


def shortfalls(report: RecallReport) -> Iterator[str]:
    """Say for which classes the recall is not reached, or can't be shown."""
    recall, few, absent = report["min_recall"], [], []
    for name, own in report["classes"].items():
        found, support = own["found"], own["support"]
        if not support:
            absent += [name] if own["threshold"] is not None else []
        elif own["threshold"] is None:
            yield f"The model has no class {name}, so its recall is 0. Train it on that class."
        elif found / support < recall:
            best = f"at best {found} of {support} ({found / support:.3f})" if found else "none"
            yield (
                f"A recall of {recall:g} can't be reached for {name}: the model finds {best}. "
                f"{_cause(name, own)} Add images of it, or train for longer."
            )
        elif support < fewest_to_show(recall):
            few.append(f"{name} ({found} of {support} found)")
        elif found < hits_needed(support, recall):
            yield (
                f"A recall of {recall:g} is only just reached for {name}: at best the model finds "
                f"{found} of {support}, so new images may well fall short."
            )
    if few:
        needed = fewest_to_show(recall)
        cure = f"That takes at least {needed} examples of a class."
        yield (
            f"Too few examples to show a recall of {recall:g} for {first_few(few, 20)}, so go by "
            f"the interval. {cure if math.isfinite(needed) else 'No number of them can show 1.'}"
        )
    yield from _few_images(report)
    if absent:
        yield (
            f"These images have no {first_few(absent, 20)}, so no threshold was set for that, and "
            "its recall is unknown. Add some to val."
        )


def announce(report: RecallReport) -> None:
    for line in (f"{title(report)}:", *table(class_table(report)), cost(report)):
        logging.info(line)
    for line in shortfalls(report):
        logging.warning(line)
