"""Apple's Create ML: a JSON list of images, whose boxes are centres and sizes in pixels."""

from pathlib import Path

from paddlekit.data.context import ReadContext
from paddlekit.data.discovery.documents import Document
from paddlekit.data.discovery.search import Search
from paddlekit.data.formats import shapes
from paddlekit.data.formats.labelling_tools import ExportTool, Locate
from paddlekit.data.formats.shapes import Drawing
from paddlekit.io.text.encodings import read_json

_IMAGE_KEYS = ("image", "imagefilename", "imageurl", "path")
_OBJECT_KEYS = ("annotations", "annotation")
_BOX_KEYS = ("x", "y", "width", "height")
_SAMPLED = 200
_Records = list[dict[str, object]]


def _field(record: dict[str, object], keys: tuple[str, ...]) -> object:
    return next((value for key, value in record.items() if key.lower() in keys), None)


class CreateML(ExportTool[_Records]):
    name, title = "createml", "Create ML"

    def claim(self, document: Document) -> _Records | None:
        records = document.json if isinstance(document.json, list) else []
        if not records or not all(isinstance(record, dict) for record in records[:_SAMPLED]):
            return None
        lists = [_field(record, _OBJECT_KEYS) for record in records[:_SAMPLED]]
        if not isinstance(_field(records[0], _IMAGE_KEYS), str) or not isinstance(lists[0], list):
            return None
        first = next((found[0] for found in lists if found and isinstance(found, list)), None)
        has_box = isinstance(first, dict) and "coordinates" in first
        return records if first is None or has_box else None

    def exports(self, search: Search) -> dict[Path, _Records]:
        """labelImg writes such a list for each image, under the image's name."""
        encoding = search.survey.context.encoding
        own = {path: read_json(path, encoding) for path in search.documents.per_image(self.claim)}
        return own | super().exports(search)

    def drawings(
        self, context: ReadContext, records: _Records, source: Path, locate: Locate
    ) -> list[Drawing]:
        drawings = []
        for record in records:
            name, objects = _field(record, _IMAGE_KEYS), _field(record, _OBJECT_KEYS)
            if not isinstance(name, str) or not isinstance(objects, list):
                raise ValueError("each record needs an `image` and a list of `annotations`")
            if (image := locate(name)) is None:
                continue
            drawings.append(drawing := Drawing(image, source))
            for item in objects:
                x, y, w, h = (float(item["coordinates"][key]) for key in _BOX_KEYS)
                if 0 < w < 1 and 0 < h < 1 and max(x, y) <= 1:
                    raise ValueError(f"a box of {name} is in shares of the image, not in pixels")
                corners = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
                drawing.add(shapes.rectangle(item["label"], corners))
        return drawings
