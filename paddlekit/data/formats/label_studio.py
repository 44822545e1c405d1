"""Label Studio's JSON export: a list of tasks, with coordinates in percent."""

import collections
import json
import re
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

import numpy as np

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.documents import Document
from paddlekit.data.formats import shapes
from paddlekit.data.formats.label_studio_points import (
    HIDDEN,
    VISIBILITY,
    Links,
    add_point,
    point_results,
)
from paddlekit.data.formats.labelling_tools import ExportTool, Locate
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.formats.writing import (
    SHAPES_AND_TAGS,
    Item,
    Shape,
    Writer,
    lines,
    names_with,
    put,
    shapes_of,
    tags_of,
)
from paddlekit.data.labels.annotations import Object, Repairs, Size
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import size_and_orientation
from paddlekit.structures.skeleton import Skeleton

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_SHAPES = ("rectangle", "polygon", "ellipse")
_DRAFTER = "paddlekit "  # how the model_version of our predictions begins
_TASK_FILES = ("tasks.json", "train.json", "val.json", "test.json")
_LOCAL_FILES = "/data/local-files/?d="


class _Annotation(TypedDict, total=False):
    """One person's or one model's labels for a task."""

    result: list[dict[str, Any]]
    ground_truth: bool
    updated_at: str


class _Task(TypedDict, total=False):
    data: dict[str, object]
    annotations: list[_Annotation]
    predictions: list[_Annotation | int]


def _precedence(annotation: _Annotation) -> tuple[bool, str]:
    return bool(annotation.get("ground_truth")), annotation.get("updated_at") or ""


def _spellings(task: _Task) -> list[str]:
    """An upload gets a prefix to its name, and a local file stands in a URL's query."""
    data = task["data"]
    written = [data["image"]] if "image" in data else list(data.values())
    texts = [text for text in (*written, task.get("file_upload")) if isinstance(text, str)]
    paths = [re.split("[?#]", text.rpartition("?d=")[2])[0] for text in texts]
    paths = [*map(unquote, paths), *paths]
    names = [path.rpartition("/")[2] for path in paths]
    bare = [name + suffix for name in names if "." not in name for suffix in (".jpg", ".png")]
    return [*paths, *(_UPLOAD_PREFIX.sub("", name) for name in names), *bare] or ["?"]


def _shape(kind: str, name: str, value: dict[str, Any], size: Size) -> Object:
    def pixels(*keys: str) -> np.ndarray:
        return np.array([value[key] for key in keys], float) * size / 100

    if kind == "polygon":
        return shapes.polygon(name, np.array(value["points"], float) * size / 100)
    start, degrees = pixels("x", "y").tolist(), float(value.get("rotation") or 0)
    if kind == "ellipse":
        return shapes.ellipse(name, start, pixels("radiusX", "radiusY"), degrees)
    return shapes.turned_box(name, [*start, *(start + pixels("width", "height"))], start, degrees)


def _drawing(results: list[dict[str, Any]], image: Path, source: Path) -> Drawing:
    drawing, links = Drawing(image, source), Links(results)
    # With separate tags for shapes and labels, a region is two results that share an id.
    names = {r.get("id"): r["value"].get("labels") for r in results if r["type"] == "labels"}
    for result in results:
        kind, value = result["type"].removesuffix("labels"), result.get("value", {})
        if kind in ("brush", "magicwand", "bitmask"):
            raise DataError(f"{source} has brush masks. Export them as COCO or as PNG masks.")
        if kind == "choices" and "original_width" not in result:
            drawing.tags += map(shapes.class_name, value["choices"])
        elif kind in _SHAPES:
            stated = result.get("original_width"), result.get("original_height")
            drawing.size = shapes.stated_size(*stated) or drawing.size
            given = value.get(result["type"]) or names.get(result.get("id")) or []
            if not isinstance(given, list) or len(given) != 1:
                raise DataError(f"{source}: a region of {image.name} needs exactly one label.")
            size = drawing.size or size_and_orientation(image)[0]
            drawing.add(_shape(kind, given[0], value, size), links.group(result))
        elif kind == "keypoint":
            add_point(drawing, result, names.get(result.get("id")), links)
    return drawing


def _drafts(task: _Task) -> list[_Annotation]:
    """An export names a task's predictions only by their ids."""
    whole = (found for found in task.get("predictions") or () if isinstance(found, dict))
    return [found for found in whole if str(found.get("model_version")).startswith(_DRAFTER)]


def _region(shape: Shape, size: Size) -> dict[str, object]:
    kind = "polygonlabels" if shape.rings else "rectanglelabels"
    if shape.rings:
        value = {"points": (shape.rings[0] * 100 / size).tolist(), "closed": True}
    else:
        start, end = np.reshape(shape.box, (2, 2)) * 100 / size
        sides = zip(("x", "y", "width", "height"), [*start, *(end - start)], strict=True)
        value = {**dict(sides), "rotation": 0}
    stated = {"original_width": size[0], "original_height": size[1], "image_rotation": 0}
    return {"type": kind, **stated, "value": {**value, kind: [shape.name]}}


def _task(item: Item, drawn: list[Shape], tags: list[str]) -> dict[str, object]:
    results: list[dict[str, object]] = []
    for number, shape in enumerate(drawn):
        if shape.has_own_box:
            results.append({**_region(shape, item.target.size), "id": f"r{number}"})
        results += point_results(shape, item.target.size, f"r{number}")
    if tags:
        results.append({"type": "choices", "value": {"choices": tags}, "id": f"r{len(drawn)}"})
    for result in results:
        result.update(from_name=result.get("from_name", result["type"]), to_name="image")
    task = {"data": {"image": _LOCAL_FILES + quote(f"images/{item.name}")}}
    if not item.drafted_by:
        return {**task, "annotations": [{"result": results}]}
    draft = {"model_version": _DRAFTER + item.drafted_by, "result": results}
    return {**task, "annotations": [], "predictions": [draft]}


def _interface(found: FolderData, drawn: list[Shape]) -> bytes:
    """Writes the project's labelling setup, which must name each control as the tasks do."""
    view = Element("View")
    SubElement(view, "Image", name="image", value="$image", zoom="true")
    if found.kind is LabelKind.OBJECTS:
        kinds = sorted({"PolygonLabels" if shape.rings else "RectangleLabels" for shape in drawn})
        for kind in kinds or ["PolygonLabels", "RectangleLabels"]:
            control = SubElement(view, kind, name=kind.lower(), toName="image")
            for name in names_with(drawn, found.labels):
                SubElement(control, "Label", value=name)
        if found.skeletons:
            control = SubElement(view, "KeyPointLabels", name="keypointlabels", toName="image")
            for name in Skeleton.joined(found.skeletons.values()).names:
                SubElement(control, "Label", value=name)
            control = SubElement(view, "Choices", name=VISIBILITY, toName="image", perRegion="true")
            SubElement(control, "Choice", value=HIDDEN)
    else:
        choice = "multiple" if found.kind is LabelKind.TAGS else "single"
        control = SubElement(view, "Choices", name="choices", toName="image", choice=choice)
        for name in found.labels:
            SubElement(control, "Choice", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "utf-8")


def write_label_studio(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    put(folder / "labels.txt", lines(found.labels))
    files, every = collections.defaultdict(list), list[Shape]()
    for item in items:
        put(folder / "images" / item.name, item.image)
        every += (drawn := shapes_of(found, item, losses, joined=True))
        files[item.split].append(_task(item, drawn, tags_of(found, item)))
        if any(shape.difficult for shape in drawn):
            losses.note("Label Studio can't mark objects as difficult", item.image)
    for split, tasks in files.items():
        put(folder / f"{split or 'tasks'}.json", json.dumps(tasks, indent=1))
    put(folder / "interface.xml", _interface(found, every))


def label_studio_steps(folder: Path) -> list[str]:
    """Its server gives out a local file only from a storage that lies below its document root."""
    root = folder.absolute()
    tasks = [name for name in _TASK_FILES if (root / name).is_file()]
    named = " and ".join(str(root / name) for name in tasks)
    return [
        "To open this in Label Studio:",
        "1. Set LABEL_STUDIO_LOCAL_FILES_SERVING_ENABLED=true and "
        f"LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT={root}, and then run `label-studio`.",
        f"2. Create a project{' for each split' if tasks[1:] else ''}, and paste "
        f"{root / 'interface.xml'} into Settings > Labeling Interface > Code.",
        "3. In Settings > Cloud Storage, add a source storage of the type Local files, with the "
        f"path {root / 'images'}. Don't sync it, which would add each image again without labels.",
        f"4. Import {named}.",
        '5. For drafts, turn on Settings > Annotation > "Use predictions to prelabel tasks".',
        "6. Submit each task. Then export the project as JSON, and replace the imported file.",
    ]


class LabelStudio(ExportTool[list[_Task]]):
    name, title = "labelstudio", "Label Studio"
    writer = Writer(
        SHAPES_AND_TAGS,
        write_label_studio,
        "tasks.json",
        steps=label_studio_steps,
        skeleton_fields=["names"],
    )

    def claim(self, document: Document) -> list[_Task] | None:
        if document.is_per_image or not isinstance(tasks := document.json, list) or not tasks:
            return None
        is_task = isinstance(tasks[0], dict) and tasks[0].keys() >= {"data", "annotations"}
        return tasks if is_task else None

    def drawings(
        self, context: ReadContext, tasks: list[_Task], source: Path, locate: Locate
    ) -> list[Drawing]:
        drawings, unlabelled, doubled, turned = [], [], [], []
        # Once a person has begun, a task that has only its draft is one that they have not seen.
        are_drafts = all(_drafts(task) and not task["annotations"] for task in tasks)
        if are_drafts:
            context.notice("Using the predictions, since no task has an annotation", [source])
        for task in tasks:
            given = _drafts(task) if are_drafts else task["annotations"]
            done = [found for found in given if not found.get("was_cancelled")]
            if not done:
                unlabelled.append(f"{_spellings(task)[0]} in {source}")
            elif image := locate(*_spellings(task)):
                if len(done) > 1:
                    doubled.append(image)
                results = max(reversed(done), key=_precedence)["result"]
                drawing = _drawing(results, image, source)
                is_drawn = drawing.shapes or drawing.points
                if is_drawn and any(float(result.get("image_rotation") or 0) for result in results):
                    turned.append(image)
                else:
                    drawings.append(drawing)
        context.notice("Not using tasks that have no annotation yet", unlabelled)
        context.notice("Of several annotations, using the ground truth or else the newest", doubled)
        context.notice(
            "Not using images that were labelled in a turned view",
            turned,
            "The export does not say whether their shapes are turned too. Save them upright.",
        )
        return drawings
