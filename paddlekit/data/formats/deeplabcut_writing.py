"""Writes the frames, the table and the settings that a DeepLabCut project takes in."""

import collections
import csv
import io
from collections.abc import Sequence
from pathlib import Path

import yaml

from paddlekit.data.formats.deeplabcut_frames import CONFIG, FRAMES, UNIQUE
from paddlekit.data.formats.writing import Item, lines, put
from paddlekit.data.labels.annotations import Object, Repairs
from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.labels.keypoints import UNNAMED_CLASS
from paddlekit.structures.skeleton import Skeleton

_SCORER, _VIDEO = "paddlekit", "frames"
TABLE = f"{FRAMES}/{_VIDEO}/CollectedData_{_SCORER}.csv"


def _by_individual(item: Item, has_unique: bool, losses: Repairs) -> dict[str, Object]:
    objects = [one for one in item.target.objects if one.keypoints]
    if len(objects) < len(item.target.objects):
        losses.note("DeepLabCut has only keypoints, so objects without any are lost", item.image)
    if not item.target.objects:
        losses.note("DeepLabCut takes an image without keypoints for unlabelled", item.image)
    if any(point.is_hidden for one in objects for point in one.keypoints):
        losses.note("DeepLabCut can't mark keypoints as hidden", item.image)
    unique = {one.name: one for one in objects if has_unique and one.name == UNIQUE}
    animals = [one for one in objects if not (has_unique and one.name == UNIQUE)]
    return {f"individual{number}": one for number, one in enumerate(animals, 1)} | unique


def _has_unique(found: FolderData, items: Sequence[Item]) -> bool:
    """Tells whether a class is DeepLabCut's own for the points that belong to no animal."""
    counts = (sum(one.name == UNIQUE for one in item.target.objects) for item in items)
    return UNIQUE in found.skeletons and len(found.skeletons) > 1 and max(counts) < 2


def _table(
    items: Sequence[Item], frames: Sequence[dict[str, Object]], parts: dict[str, tuple[str, ...]]
) -> str:
    columns = [(who, name, axis) for who, names in parts.items() for name in names for axis in "xy"]
    titles = dict(
        zip(("individuals", "bodyparts", "coords"), zip(*columns, strict=True), strict=True)
    )
    if len(parts) == 1:
        del titles["individuals"]
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(["scorer", "", "", *[_SCORER] * len(columns)])
    table.writerows([title, "", "", *cells] for title, cells in titles.items())
    for item, frame in zip(items, frames, strict=True):
        points = {(who, p.name): p for who, one in frame.items() for p in one.keypoints}
        cells = (getattr(points.get((who, name)), axis, "") for who, name, axis in columns)
        table.writerow([FRAMES, _VIDEO, item.name, *cells])
    return text.getvalue()


def _config(parts: dict[str, tuple[str, ...]], edges: Sequence[tuple[str, str]]) -> str:
    names, is_multiple = list(parts["individual1"]), len(parts) > 1
    settings: dict[str, object] = {"scorer": _SCORER, "multianimalproject": is_multiple}
    if is_multiple:
        settings["individuals"] = [who for who in parts if who != UNIQUE]
        settings["uniquebodyparts"] = list(parts.get(UNIQUE, ()))
        settings["multianimalbodyparts"] = names
    settings["bodyparts"] = "MULTI!" if is_multiple else names
    settings["skeleton"] = list(map(list, edges))
    return yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)


def write_deeplabcut(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    has_unique = _has_unique(found, items)
    frames = [_by_individual(item, has_unique, losses) for item in items]
    animals = {n: own for n, own in found.skeletons.items() if not (has_unique and n == UNIQUE)}
    if list(animals) != [UNNAMED_CLASS]:
        losses.note("DeepLabCut has no classes, so their names are lost", found.root)
    if any(one.has_own_box for frame in frames for one in frame.values()):
        losses.note("DeepLabCut has no boxes or masks, so only keypoints are written", found.root)
    count = max(1, *(len(frame.keys() - {UNIQUE}) for frame in frames))
    names = Skeleton.joined(animals.values()).names
    parts = {f"individual{number}": names for number in range(1, count + 1)}
    parts |= {UNIQUE: found.skeletons[UNIQUE].names} if has_unique else {}
    lists = collections.defaultdict(list)
    for item in items:
        put(folder / FRAMES / _VIDEO / item.name, item.image)
        lists[item.split].append(f"{FRAMES}/{_VIDEO}/{item.name}")
    for split in filter(None, lists):
        put(folder / f"{split}_frames.txt", lines(lists[split]))
    put(folder / TABLE, _table(items, frames, parts))
    put(folder / CONFIG, _config(parts, Skeleton.joined(found.skeletons.values()).edges))


def deeplabcut_steps(folder: Path) -> list[str]:
    return [
        "To open this in DeepLabCut:",
        f"1. Create a project with the experimenter {_SCORER!r} and a video called {_VIDEO!r}, and "
        f"copy the settings in {folder / CONFIG} into its own.",
        f"2. Copy {folder / FRAMES / _VIDEO} into its {FRAMES}.",
        "3. Run `deeplabcut.convertcsv2h5(config, userfeedback=False)`.",
    ]
