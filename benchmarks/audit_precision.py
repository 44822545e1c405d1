"""Plants faults in a copy of a VOC dataset, trains on it, and counts those that `audit` finds."""

import argparse
import collections
import random
import shutil
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

import paddlekit as pdx
from paddlekit.structures.boxes import iou
from paddlekit.tasks.auditing import LIKELY, LISTED

FAULTS, EACH = ("another class", "removed", "shifted"), 10
EDGES = "xmin", "ymin", "xmax", "ymax"


def plant(folder: Path) -> dict[str, tuple[str, np.ndarray]]:
    """Spoil one label in each of some files, and return the fault and its box by their stems."""
    rng, files, planted = random.Random(1), sorted(folder.rglob("*.xml")), {}
    rng.shuffle(files)
    trees = {file: ElementTree.parse(file) for file in files}
    names = sorted({o.findtext("name") for tree in trees.values() for o in tree.findall("object")})
    with_several = [file for file in files if len(trees[file].findall("object")) > 1]
    for file, fault in zip(with_several, FAULTS * EACH, strict=False):
        tree = trees[file]
        item = rng.choice(tree.findall("object"))
        box = np.array([float(item.findtext(f"bndbox/{edge}")) for edge in EDGES])
        if fault == "another class":
            item.find("name").text = rng.choice([n for n in names if n != item.findtext("name")])
        elif fault == "removed":
            tree.getroot().remove(item)
        else:
            size = np.array([int(tree.findtext(f"size/{side}")) for side in ("width", "height")])
            inwards = np.where(box[:2] < size / 2, 1, -1) * (box[2:] - box[:2]) * (0.3, 0.25)
            box = (box + np.tile(inwards, 2)).clip(0, np.tile(size, 2))
            for edge, value in zip(EDGES, box, strict=True):
                item.find(f"bndbox/{edge}").text = str(int(value))
        tree.write(file)
        planted[file.stem] = fault, box
    return planted


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", help="One that was trained on the same faults before")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = shutil.copytree(options.data, Path(scratch, "data"), copy_function=shutil.copyfile)
        planted = plant(folder)
        model = options.model or pdx.train(folder, save_dir=Path(scratch, "run"))
        suspects = pdx.audit(folder, model)["suspects"]
    for least in (LIKELY, LISTED):
        counts = collections.Counter[str]()
        for suspect in (suspect for suspect in suspects if suspect["score"] >= least):
            fault, box = planted.get(Path(suspect["file"]).stem, ("", np.zeros(4)))
            other = "other labels" if suspect["given"] else "other objects with no label"
            counts[fault if iou(box, np.array(suspect["box"])) > 0.3 else other] += 1
        print(f"From a score of {least}: {dict(counts)}")


if __name__ == "__main__":
    main()
