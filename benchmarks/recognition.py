"""How well a recognizer names classes from a few photos, and rejects the classes that it lacks.

    python benchmarks/recognition.py ../shared/data/groceries_cls ../shared/data/clothing_cls WORK N

Every fourth class of the first folder, from class N on, is left out of the gallery. That gets the
first 8, 3 and 1 training photos of each other class. The whole val split is scored, and then that
of the second folder, which should all be unknown. Each run reuses the embeddings of the one before.
"""

import collections
import shutil
import sys
import time
from pathlib import Path

import paddlekit as pdx


def write_folder(data: Path, first: int, photos: int, target: Path) -> Path:
    for split in ("train", "val"):
        dataset, counts = pdx.datasets.load(data, split), collections.Counter[int]()
        for image, number in sorted(dataset.file_list):
            counts[number] += 1
            if split == "val" or (number % 4 != first and counts[number] <= photos):
                (folder := target / split / dataset.labels[number]).mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copy(image, folder)
    return target


def main(data: Path, others: Path, work: Path, first: int) -> None:
    pdx.log_level = 1
    for photos in (8, 3, 1):
        folder = write_folder(data, first, photos, work / f"from_{photos}_without_{first}")
        start = time.monotonic()
        model = pdx.train(folder, task="recognition", save_dir=work / "output")
        seconds, scores = time.monotonic() - start, pdx.load_details(work / "output/best_model")
        figures = ", ".join(f"{name} {value:.3f}" for name, value in scores["summary"].items())
        print(f"{photos} a class, in {seconds:.0f} s: {figures}")
        if photos == 8:
            print(f"  {others.name}: {pdx.evaluate(model, others).verdict}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:4]), int(sys.argv[4]))
