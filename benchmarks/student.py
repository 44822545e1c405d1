"""A teacher from ten photos a class, and a ResNet18 that also has the others, unlabelled.

python benchmarks/student.py CLASS_FOLDERS_WITH_LISTS NEW_FOLDER
"""

import collections
import shutil
import sys
from pathlib import Path

import paddlekit as pdx

_LABELLED = 10

if __name__ == "__main__":
    data, work = map(Path, sys.argv[1:])
    seen = collections.Counter[str]()
    for split in ("train", "val"):
        dataset = pdx.datasets.load(data, split)
        for number, (image, label) in enumerate(dataset.file_list):
            seen[name := dataset.labels[label]] += 1
            is_hidden = split == "train" and seen[name] > _LABELLED
            folder = work / "unlabelled" if is_hidden else work / "data" / split / name
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(image, folder / f"{number}{Path(image).suffix}")
    teacher = pdx.train(work / "data", save_dir=work / "teacher")
    taught = {"teacher": work / "teacher/best_model", "unlabelled": work / "unlabelled"}
    print(teacher, pdx.train(work / "data", "ResNet18", save_dir=work / "student", **taught))
