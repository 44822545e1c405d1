"""Sets thresholds for a recall on half of the images, and checks their intervals on the rest.

    python benchmarks/recall_coverage.py output/best_model [MORE...]

It reads the evaluation that each checkpoint stores, so no network is run.
"""

import argparse

import numpy as np

import paddlekit as pdx
from paddlekit.inference.evaluator import evaluator_for
from paddlekit.loading import open_folder
from paddlekit.runtime.tables import table
from paddlekit.structures.operating_point import ClassScores, point_at, threshold_for


def part_of(scores: ClassScores, images: np.ndarray) -> ClassScores:
    """The scores of these images, which are given in order and numbered anew."""
    true, false = (np.isin(own, images) for own in (scores.positive_images, scores.negative_images))
    return ClassScores(
        scores.positives[true],
        np.searchsorted(images, scores.positive_images[true]),
        scores.negatives[false],
        np.searchsorted(images, scores.negative_images[false]),
        len(images),
        scores.floor,
    )


def coverage(scores: ClassScores, recall: float, halvings: int) -> list[object]:
    rng, rows = np.random.default_rng(0), []
    for _ in range(halvings):
        halves = np.array_split(rng.permutation(scores.images), 2)
        known, new = (part_of(scores, np.sort(half)) for half in halves)
        if (threshold := threshold_for(known, recall)) is None or not len(new.positives):
            continue
        stated, met = point_at(known, threshold), point_at(new, threshold)
        (low, high), (fewest, most) = stated.recall_interval, stated.false_alarm_interval
        alarms = met.false_alarms / met.images
        rows.append((met.recall, low, high, low <= met.recall <= high, fewest <= alarms <= most))
    return [len(scores.positives), *(np.mean(rows, axis=0).tolist() if rows else ["-"] * 5)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoints", nargs="+")
    parser.add_argument("--recall", type=float, default=0.95)
    parser.add_argument("--halvings", type=int, default=1000)
    options = parser.parse_args()
    header = ["class", "objects", "recall on the rest", "from", "to", "within", "alarms within"]
    for checkpoint in options.checkpoints:
        details = pdx.load_details(checkpoint)
        classes = evaluator_for(open_folder(checkpoint)[1]).class_scores(details)
        rows = [
            [details["labels"][number], *coverage(scores, options.recall, options.halvings)]
            for number, scores in classes.items()
        ]
        print(checkpoint, *table([header, *rows]), sep="\n")


if __name__ == "__main__":
    main()
