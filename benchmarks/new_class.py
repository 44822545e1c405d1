"""What the old classes lose when a new one comes from a folder that labels only it.

    python benchmarks/new_class.py ../shared/data/cards_det king NEW_FOLDER [RUN ...]

Folder B has every other training photo of the new class, with only that class labelled. Folder A
has the other photos, with every class but that one labelled. So each folder shows the other's
classes without labels. The runs are `old` on A, `both` on A and B, and `tuned` on both from the
model of `old`. Every model is scored on the source's val split, with all its labels.
"""

import shutil
import sys
from pathlib import Path

import paddlekit as pdx
from paddlekit.data.formats.voc import voc_xml
from paddlekit.data.labels.annotations import Annotation
from paddlekit.tasks.det.coco_metrics import precision_curves


def write_photo(folder: Path, image: Path, annotation: Annotation, names: set[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(image, folder)
    objects = [item for item in annotation.objects if item.name in names]
    (folder / f"{image.stem}.xml").write_bytes(voc_xml(image.name, annotation.size, objects))


def write_folders(data: Path, new: str, work: Path) -> None:
    for split in ("train", "val"):
        dataset = pdx.datasets.load(data, split)
        with_new = [i for i, own in dataset.file_list if new in (o.name for o in own.objects)]
        for image, annotation in dataset.file_list:
            if split == "train" and image in with_new[::2]:
                write_photo(work / "B", Path(image), annotation, {new})
            else:
                write_photo(work / "A" / split, Path(image), annotation, {*dataset.labels} - {new})


def ap50(model: Path, data: Path) -> dict[str, float]:
    """Returns each class's AP at an IoU of 0.5, in points."""
    details = pdx.evaluate(model, data).details
    curves = precision_curves(details["gt"], details["bbox"], "bbox", 0.5)
    return {name: 100 * curve.mean() for name, curve in curves.items()}


def main() -> None:
    data, new, work = Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3])
    if not (work / "A").exists():
        write_folders(data, new, work)
    both, tuned = [work / "A", work / "B"], {"pretrain_weights": work / "old/best_model"}
    runs = {
        "old": (work / "A", {}),
        "both": (both, {}),
        "tuned": (both, tuned),
    }
    for name in sys.argv[4:] or runs:
        folders, options = runs[name]
        if not (work / name / "report.html").exists():
            pdx.train(folders, save_dir=work / name, **options)
        scores = ap50(work / name / "best_model", data)
        old = [score for label, score in scores.items() if label != new]
        print(f"{name}: old classes {sum(old) / len(old):.1f}, {new} {scores.get(new, 0):.1f}")


if __name__ == "__main__":
    main()
