"""From a labelling tool's files to the kind of labels that is wanted."""

import collections
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from paddlekit.data import problems
from paddlekit.data.evidence.placing import Written, annotate_all
from paddlekit.data.files.pairing import split_of
from paddlekit.data.files.survey import Survey
from paddlekit.data.formats import (
    createml,
    cvat,
    easydata,
    jingling,
    label_studio,
    labelme,
    shapes,
    via,
)
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.labels.annotations import (
    Annotation,
    Object,
    Repairs,
    box_outline,
    check_classes,
)
from paddlekit.data.labels.folder_data import (
    Entry,
    FolderData,
    LabelKind,
    listed_labels,
    with_boxes,
)
from paddlekit.data.labels.instance_masks import with_read_masks
from paddlekit.data.labels.rasterize import BACKGROUNDS, IGNORED, as_label_maps
from paddlekit.data.tabular.lists import read_labels, read_pairs
from paddlekit.errors import DataError
from paddlekit.io.atomic import PathLike
from paddlekit.io.text.encodings import read_json
from paddlekit.runtime import checks
from paddlekit.structures.rle import RLE

_NOT_OBJECTS = (IGNORED, BACKGROUNDS[0])
_POINTS = {"point", "points", "keypoint", "skeleton"}

IntoSplits = Callable[[Sequence[Entry], Sequence[Drawing]], dict[str, list[Entry]]]


class NoTagsError(DataError):
    """Classes were wanted from files that hold only shapes."""


class Tool(NamedTuple):
    name: str
    owns: Callable[[Any], bool]
    read: Callable[..., Any]


FOR_EACH_IMAGE = {
    "labelme": Tool("LabelMe", labelme.is_labelme, labelme.read),
    "easydata": Tool("EasyData", easydata.is_easydata, easydata.read),
    "jingling": Tool("JingLing", jingling.is_jingling, jingling.read),
}
FOR_ALL_IMAGES = {
    "cvat": Tool("CVAT", cvat.is_cvat, cvat.read),
    "labelstudio": Tool("Label Studio", label_studio.is_label_studio, label_studio.read),
    "via": Tool("VIA", via.is_via, via.read),
    "createml": Tool("Create ML", createml.is_createml, createml.read),
}


def read_own_files(key: str, pairs: Sequence[tuple[Path | None, Path]]) -> list[Drawing]:
    """From (image, JSON) pairs. Without an image, a file may hold it."""
    tool, drawings, repairs = FOR_EACH_IMAGE[key], [], Repairs()
    for image, source in pairs:
        with problems.reading(source, f"{tool.name} JSON"):
            content = read_json(source)
            if not tool.owns(content):
                repairs.note(f"Not using JSON files that are not {tool.name}'s", source)
                continue
            named = Path(str(content.get("imagePath") or "").replace("\\", "/"))
            if image and named.name and named.stem != image.stem:
                repairs.note(
                    "These name another image, but belong to the one of their name", source
                )
            if (found := image or labelme.embedded_image(content, source)) is None:
                repairs.note("Not using JSON files with no image of their name", source)
            elif drawing := tool.read(content, found, source):
                drawings.append(drawing)
            else:
                repairs.note("Not using images that are marked as unlabelled", source)
    repairs.report()
    return drawings


def _read_common_file(survey: Survey, tool: Tool, source: Path, content: Any) -> list[Drawing]:
    missing, drawings = list[str](), []

    def locate(*spellings: str) -> Path | None:
        found = next(filter(None, map(functools.partial(survey.locate, source), spellings)), None)
        missing.extend([] if found else spellings[:1])
        return found

    with problems.reading(source, tool.name):
        drawings = tool.read(content, source, locate)
    if missing:
        summary = f"{source} names images that can't be found: {checks.first_few(missing)}."
        problems.refuse_missing(f"{summary} Put them in {survey.root}.", source, missing)
    # labelImg writes such a file for each image, under the image's name.
    is_own = len(drawings) == 1 and drawings[0].image.stem == source.stem
    for drawing in drawings:
        drawing.split = drawing.split or split_of(survey.root, source, with_name=not is_own)
    return drawings


def from_tool(
    survey: Survey, key: str, files: Mapping[Path, Any], kind: LabelKind | None
) -> FolderData:
    """`files` has the content of each file that is for all images."""
    labels, drawings = listed_labels(survey.root), []
    if key in FOR_EACH_IMAGE:
        pairs = [(survey.image_of(path), path) for path in files]
        drawings = read_own_files(key, pairs)
        problems.notice(
            "Not using images without a JSON file",
            survey.others_beside(image for image, _ in pairs if image),
            "To train on one as background, save it with no shapes.",
        )
    else:
        declared: list[str] = []
        for source, content in files.items():
            drawings += _read_common_file(survey, FOR_ALL_IMAGES[key], source, content)
            with problems.reading(source, "CVAT"):
                declared += cvat.labels(content) if key == "cvat" else []
        labels = list(dict.fromkeys(declared)) or labels

    def into_splits(entries: Sequence[Entry], used: Sequence[Drawing]) -> dict[str, list[Entry]]:
        return survey.into_splits(entries, [d.source for d in used], [d.split for d in used])

    return assemble(survey.root, key, drawings, labels, kind, into_splits)


def assemble(
    root: Path,
    key: str,
    drawings: Sequence[Drawing],
    labels: list[str] | None,
    kind: LabelKind | None,
    into_splits: IntoSplits = lambda entries, _: {"train": list(entries)},
) -> FolderData:
    layout = {**FOR_EACH_IMAGE, **FOR_ALL_IMAGES}[key].name
    drawn = sorted({item.name for drawing in drawings for item, _ in drawing.shapes})
    tags = sorted({tag for drawing in drawings for tag in drawing.tags})
    has_several = any(len(set(drawing.tags) - {IGNORED}) > 1 for drawing in drawings)
    if tags and (kind is LabelKind.TAGS or (kind is None and has_several and not drawn)):
        # A tool's own list of labels has those of shapes too.
        names = [n for n in labels or tags if n != IGNORED and (n in tags or n not in drawn)]
        names = _with_unlisted(names, drawings)
        return FolderData(
            root, layout, LabelKind.TAGS, names, into_splits(*_all_tags(drawings, names))
        )
    if kind is LabelKind.CLASS or (kind is None and tags and not drawn):
        names = _with_unlisted([name for name in labels or tags if name != IGNORED], drawings)
        entries, used = _tagged(drawings, names)
        if not entries:
            raise NoTagsError(f"The {layout} files in {root} give no image a class. Tag them.")
        return FolderData(root, layout, LabelKind.CLASS, names, into_splits(entries, used))
    is_painted = kind is LabelKind.LABEL_MAP
    of_points = {name for drawing in drawings for name in drawing.left_out_names} - set(drawn)
    names = [n for n in labels or drawn if n not in (*_NOT_OBJECTS[: 2 - is_painted], *of_points)]
    entries, used = _annotated(_with_areas(root, drawings), names, layout, is_painted)
    if not is_painted:
        return with_boxes(root, layout, names, into_splits(entries, used))
    found = FolderData(root, layout, LabelKind.OBJECTS, names, into_splits(entries, used))
    return as_label_maps(found, with_outlines=key in ("labelme", "jingling"))


def _with_unlisted(labels: list[str], drawings: Sequence[Drawing]) -> list[str]:
    """The labels, and after them the tags that will be merged into one or be ignored."""
    found = dict.fromkeys(labels)
    for drawing in drawings:
        with problems.reading(drawing.source):
            tags = [tag for tag in drawing.tags if tag != IGNORED]
            check_classes([Object(tag, ()) for tag in tags], labels, drawing.source)
            found.update(dict.fromkeys(tags))
    return list(found)


def _with_areas(root: Path, drawings: Sequence[Drawing]) -> list[Drawing]:
    """Without the images that have only points or lines, which are surely no background."""
    bare = [drawing for drawing in drawings if drawing.left_out and not drawing.shapes]
    if bare and not any(drawing.shapes for drawing in drawings):
        kinds = sorted({kind for drawing in bare for kind in drawing.left_out})
        what = "keypoints" if _POINTS.issuperset(kinds) else "keypoints or lines"
        raise DataError(
            f"{root} has only {what} ({checks.first_few(kinds)}), as in {bare[0].source}, and no "
            "task learns those. Draw a box or a polygon around each object."
        )
    problems.notice("Not using images that have only points or lines", [d.image for d in bare])
    drawn = {item.name for drawing in drawings for item, _ in drawing.shapes}
    kept, with_lines = list[Drawing](), list[Drawing]()
    for drawing in (drawing for drawing in drawings if drawing.shapes or not drawing.left_out):
        has_lines = drawing.left_out - _POINTS and drawing.left_out_names & drawn
        (with_lines if has_lines else kept).append(drawing)
    problems.notice(
        "Not using images in which an object is drawn as a line",
        [drawing.image for drawing in with_lines],
        "It would be learned as background. Draw a box or a polygon around it.",
    )
    return kept


def _annotated(
    drawings: Sequence[Drawing], labels: list[str], layout: str, is_painted: bool
) -> tuple[list[Entry], list[Drawing]]:
    repairs, written, sound = Repairs(), [], []
    for drawing in drawings:
        with problems.reading(drawing.source, layout):
            written.append(_written(drawing, labels, is_painted, repairs))
            sound.append(drawing)
    repairs.report()
    problems.note(shapes.ONLY_BOXES, dict.fromkeys(d.source for d in sound if d.left_out & _POINTS))
    read = [(d, found) for d, found in zip(sound, annotate_all(written), strict=True) if found]
    entries = [(d.image, found if is_painted else found.ignoring([IGNORED])) for d, found in read]
    return entries, [drawing for drawing, _ in read]


def _all_tags(drawings: Sequence[Drawing], labels: list[str]) -> tuple[list[Entry], list[Drawing]]:
    entries, used, ids = [], [], {name: number for number, name in enumerate(labels)}
    for drawing in (drawing for drawing in drawings if IGNORED not in drawing.tags):
        with problems.reading(drawing.source):
            check_classes([Object(tag, ()) for tag in drawing.tags], ids, drawing.source)
            entries.append((drawing.image, tuple(sorted({ids[tag] for tag in drawing.tags}))))
            used.append(drawing)
    problems.notice(
        "Images without a tag are taken to show no class", [d.image for d in used if not d.tags]
    )
    return entries, used


def _tagged(drawings: Sequence[Drawing], labels: list[str]) -> tuple[list[Entry], list[Drawing]]:
    entries, used, untagged = [], [], []
    for drawing in drawings:
        tags = sorted(set(drawing.tags))
        if not tags or IGNORED in tags:
            untagged.append(drawing.image)
            continue
        with problems.reading(drawing.source):
            if len(tags) > 1:
                raise DataError(
                    f"{drawing.source} gives {drawing.image.name} the classes "
                    f"{checks.first_few(tags)}. A classifier takes one for each image, so use "
                    "--task multilabel."
                )
            check_classes([Object(tags[0], ())], labels, drawing.source)
            entries.append((drawing.image, labels.index(tags[0])))
            used.append(drawing)
    problems.notice("Not using images without a class", untagged)
    return entries, used


def _written(drawing: Drawing, labels: list[str], is_painted: bool, repairs: Repairs) -> Written:
    place = f"{drawing.image.name} in {drawing.source}"
    for kind in sorted(drawing.left_out - _POINTS):
        repairs.note(f"Not using shapes of the kind {kind!r}, which has no area", place)
    groups = collections.defaultdict(list)
    for number, (item, group) in enumerate(drawing.shapes):
        if item.name not in _NOT_OBJECTS:
            check_classes([item], labels, drawing.source)
        elif not is_painted and item.name != IGNORED:
            repairs.note(f"Shapes called {item.name} are not objects", place)
            continue
        groups[number if group is None or is_painted else (item.name, group)].append(item)
    objects = [_joined(parts, drawing) for parts in groups.values()]
    if is_painted and BACKGROUNDS[0] not in labels:
        objects = [
            o._replace(name="background") if o.name == BACKGROUNDS[0] else o for o in objects
        ]
    return Written(drawing.image, drawing.size, objects, place, drawing.source)


def _joined(parts: list[Object], drawing: Drawing) -> Object:
    if len(parts) == 1:
        return parts[0]
    x1, y1, x2, y2 = zip(*(part.box for part in parts), strict=True)
    whole = parts[0]._replace(box=(min(x1), min(y1), max(x2), max(y2)))
    if not any(part.segmentation for part in parts):
        return whole
    masks = [part.segmentation or box_outline(part.box) for part in parts]
    bitmaps = [mask for mask in masks if isinstance(mask, dict)]
    if not bitmaps:
        return whole._replace(segmentation=[ring for mask in masks for ring in mask])
    size = bitmaps[0]["size"][1], bitmaps[0]["size"][0]
    filled = [part._replace(segmentation=mask) for part, mask in zip(parts, masks, strict=True)]
    read = with_read_masks(Annotation(size, filled), str(drawing.image), Repairs()).objects
    return whole._replace(segmentation=RLE.union([o.segmentation for o in read], size).to_coco())


def read_easydata_list(
    kind: LabelKind, data_dir: PathLike, file_list: PathLike, label_list: PathLike
) -> tuple[list[Entry], list[str]]:
    """PaddleX's form: each line of `file_list` is an image and its JSON file."""
    drawings = read_own_files("easydata", read_pairs(Path(data_dir), Path(file_list)))
    found = assemble(Path(data_dir), "easydata", drawings, read_labels(Path(label_list)), kind)
    return found.entries, found.labels
