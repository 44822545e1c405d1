"""Copies a dataset of `shared/data` with fewer training images, and with its val split whole.

    python benchmarks/cuts.py masonry_seg:20images FOLDER [--seed 0] [--without-val]

The cuts are `3each` and `10each` (images of a class), `20images`, and `rare=CLASS`, which leaves
that class in five images. Any other number may stand in the first three.
"""

import argparse
import collections
import json
import random
import re
import shutil
from collections.abc import Collection
from pathlib import Path

from paddlekit.data.labels.folder_data import Entry, FolderData
from paddlekit.io.imaging.images import own_path
from paddlekit.tasks.reading import read_for_task

SHARED = Path(__file__).resolve().parents[2] / "shared"
_IMAGES_OF_A_RARE_CLASS = 5
_LABEL_FOLDERS = "Annotations", "labels"


def _kept(found: FolderData, cut: str, seed: int) -> list[Entry]:
    train = sorted(found.splits["train"], key=lambda entry: entry[0])
    random.Random(seed).shuffle(train)
    if not cut:
        return train
    if (name := cut.removeprefix("rare=")) != cut:
        if not (having := [entry for entry in train if name in found.class_names(entry[1])]):
            raise SystemExit(f"No training image of {found.root} has {name!r}.")
        dropped = {image for image, _ in having[_IMAGES_OF_A_RARE_CLASS:]}
        return [entry for entry in train if entry[0] not in dropped]
    if not (match := re.fullmatch(r"(\d+)(each|images)", cut)):
        raise SystemExit(f"{cut!r} is no cut. Give 3each, 20images, rare=CLASS or their like.")
    by_class = collections.defaultdict(list)
    for entry, rarest in zip(train, found.strata(train), strict=True):
        by_class[rarest].append(entry)
    if match[2] == "each":
        return [entry for own in by_class.values() for entry in own[: int(match[1])]]
    # Every class gets one image, and then they keep the shares that they have in the whole set.
    places = {entry[0]: n / len(own) for own in by_class.values() for n, entry in enumerate(own)}
    return sorted(train, key=lambda entry: places[entry[0]])[: int(match[1])]


def _copy_without(source: Path, target: Path, images: Collection[Path]) -> None:
    """Copy a dataset without those images, their label files, and their lines in its lists."""
    paths = {image.relative_to(source).as_posix() for image in images}
    stems = {image.stem for image in images}
    for file in sorted(path for path in source.rglob("*") if path.is_file()):
        name = file.relative_to(source)
        if name.as_posix() in paths or (name.parts[0] in _LABEL_FOLDERS and file.stem in stems):
            continue
        if file.stem in ("train", "val") and file.suffix == ".json":
            coco = json.loads(file.read_text())
            coco["images"] = [i for i in coco["images"] if Path(i["file_name"]).stem not in stems]
            ids = {image["id"] for image in coco["images"]}
            coco["annotations"] = [own for own in coco["annotations"] if own["image_id"] in ids]
            content = json.dumps(coco).encode() if ids else b""
        elif file.stem.removesuffix("_list") in ("train", "val"):
            lines = file.read_text().splitlines(keepends=True)
            gone = stems if "ImageSets" in name.parts else paths
            content = "".join(line for line in lines if line.split()[0] not in gone).encode()
        else:
            content = file.read_bytes()
            if file.name == "data.yaml" and "images/val" in {p.rpartition("/")[0] for p in paths}:
                content = re.sub(rb"(?m)^val:.*\n", b"", content)
        if content or not file.stat().st_size:
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(content)


def build(source: Path, cut: str, target: Path, seed: int = 0, with_val: bool = True) -> None:
    """Write the cut into `target`. Without val, training has to draw a split of its own."""
    found = read_for_task(source, None, None)[1]
    kept = _kept(found, cut, seed)
    if with_val or found.scored_split != "val":
        kept += found.splits[found.scored_split]
    dropped = {own_path(image) for image, _ in found.entries}
    dropped -= {own_path(image) for image, _ in kept}
    shutil.rmtree(staging := target.with_name(f"{target.name}.partial"), ignore_errors=True)
    _copy_without(found.root, staging, dropped)
    staging.rename(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("row", help="DATA:CUT")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--without-val", action="store_true")
    parser.add_argument("--reference", type=Path, default=SHARED)
    given = parser.parse_args()
    name, _, cut = given.row.partition(":")
    source = given.reference.resolve() / "data" / name
    build(source, cut, given.folder, given.seed, not given.without_val)


if __name__ == "__main__":
    main()
