"""LabelMe, and the tools that write its JSON file for each image."""

import base64
import hashlib
import json
import math
from pathlib import Path
from typing import Any, TypedDict, TypeGuard

from paddlekit.data.discovery.documents import Document
from paddlekit.data.discovery.search import Search
from paddlekit.data.formats import shapes
from paddlekit.data.formats.labelling_tools import PerImageTool
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.formats.writing import (
    SHAPES_AND_TAGS,
    Item,
    Writer,
    lines,
    put,
    shapes_of,
    tags_of,
)
from paddlekit.data.labels.annotations import Repairs
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.io import atomic
from paddlekit.io.imaging.images import read_image, size_and_orientation
from paddlekit.io.storage import caches

# LabelMe paints the pixel that starts at a polygon's right or lower edge, unless it stops short.
_INSET = 2**-10
_OWNER = "keypoint_of"  # our key for the class of points that have no box, which LabelMe keeps


class _File(TypedDict, total=False):
    shapes: list[dict[str, Any]]
    flags: dict[str, object] | None
    imageData: str
    imageWidth: float
    imageHeight: float


def labelme_json(found: FolderData, item: Item, losses: Repairs) -> bytes:
    """Returns the content of the JSON file that lies beside `item`'s image."""
    records, tags = [], tags_of(found, item)
    for number, shape in enumerate(shapes_of(found, item, losses, inset=_INSET)):
        outlines = [ring.tolist() for ring in shape.rings] or [[shape.box[:2], shape.box[2:]]]
        outlines = outlines if shape.has_own_box else []
        common: dict[str, object] = {
            "label": shape.name,
            "group_id": number if len(outlines) > 1 or shape.keypoints else None,
            "description": item.credit,
            "shape_type": "polygon" if shape.rings else "rectangle",
            "flags": {},
            **({"difficult": True} if shape.difficult else {}),
        }
        records += [{**common, "points": points} for points in outlines]
        for name, x, y, is_hidden in shape.keypoints:
            point = {"label": name, "points": [[x, y]], "group_id": number, "shape_type": "point"}
            owner = {} if shape.has_own_box else {_OWNER: shape.name}
            flags = {"flags": {"occluded": is_hidden}}
            records.append({**point, "description": item.credit, **flags, **owner})
    width, height = size_and_orientation(item.image)[0]
    content = {
        "version": "5.0.0",
        "flags": {} if found.kind is LabelKind.OBJECTS else {n: n in tags for n in found.labels},
        "shapes": records,
        "imagePath": item.name.name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
        **({"description": item.credit} if item.drafted_by else {}),
    }
    return json.dumps(content, indent=2).encode()


def write_labelme(found: FolderData, items: list[Item], folder: Path, losses: Repairs) -> None:
    for item in items:
        image = folder / (item.split or "") / item.name
        put(image, item.image)
        put(image.with_suffix(".json"), labelme_json(found, item, losses))
    put(folder / "labels.txt", lines(found.labels))


def _is_hidden(point: dict[str, Any]) -> bool:
    """X-AnyLabeling marks a hidden keypoint as difficult."""
    flags = point["flags"] if isinstance(point.get("flags"), dict) else {}
    words = [point.get("description"), *(name for name, is_set in flags.items() if is_set is True)]
    return point.get("difficult") is True or any(map(shapes.means_hidden, words))


class LabelMe(PerImageTool[_File]):
    name, title = "labelme", "LabelMe"
    writer = Writer(
        SHAPES_AND_TAGS, write_labelme, beside=(".json", labelme_json), skeleton_fields=["names"]
    )
    paints_outlines = True

    def claim(self, document: Document) -> bool | None:
        """A file may hold its image, and so need no image of its name. This says if it does."""
        return bool(document.json.get("imageData")) if self.owns(document.json) else None

    def label_files(self, search: Search) -> list[Path]:
        lone = search.documents.common(self.claim)
        search.survey.context.notice(
            "Not using LabelMe files with no image of their name",
            [path for path, has_image in lone.items() if not has_image],
            "Put the images beside them. For drafts, run `paddlekit label` again.",
        )
        return [*super().label_files(search), *filter(lone.get, lone)]

    def owns(self, content: object) -> TypeGuard[_File]:
        return isinstance(content, dict) and isinstance(content.get("shapes"), list)

    def embedded_image(self, content: _File, source: Path) -> Path | None:
        """The image is unpacked into the cache, because a dataset is never written to."""
        if not content.get("imageData"):
            return None
        data = base64.b64decode(content["imageData"])
        name = source.stem + (".png" if data.startswith(b"\x89PNG") else ".jpg")
        path = caches.image_folder(hashlib.sha256(data).hexdigest()[:24]) / name
        if not path.is_file():
            atomic.write_file(path, data)
        return path

    def drawing(self, content: _File, image: Path, source: Path) -> Drawing:
        size = shapes.stated_size(content.get("imageWidth"), content.get("imageHeight"))
        drawing = Drawing(image, source, size)
        flags = content.get("flags") or {}
        drawing.tags = [shapes.class_name(name) for name, is_set in flags.items() if is_set is True]
        for shape in content["shapes"]:
            name, points = shape["label"], shape["points"]
            kind = (shape.get("shape_type") or "polygon").strip().lower()
            group = None if shape.get("group_id") is None else str(shape["group_id"])
            if kind in ("polygon", "rotation", "oriented_rectangle"):
                item = shapes.polygon(name, points)
            elif kind == "rectangle":
                item = shapes.rectangle(name, points)
            elif kind == "circle":
                item = shapes.ellipse(name, points[0], [math.dist(*points)] * 2)
            elif kind == "mask":
                pixels = read_image(base64.b64decode(shape["mask"]), 1)[..., 0]
                left, top = map(int, shapes.rectangle(name, points).box[:2])
                frame = size or size_and_orientation(image)[0]
                item = shapes.bitmap(name, left, top, pixels, frame)
            elif kind in ("point", "points", "line", "linestrip"):
                drawing.leave_out(kind, name)
                if kind in shapes.POINTS:
                    drawing.add_points(name, points, group, _is_hidden(shape), shape.get(_OWNER))
                continue
            else:  # leaving it out would teach the model that it is background
                raise ValueError(f"{kind!r} is no shape that we know")
            item = item._replace(difficult=shape.get("difficult") is True)
            drawing.add(item, group)
        return drawing
