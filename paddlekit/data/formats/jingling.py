"""JingLing (Colabeler): a JSON file for each image."""

from pathlib import Path
from typing import Any, TypeGuard

from paddlekit.data.formats import shapes
from paddlekit.data.formats.labelling_tools import PerImageTool
from paddlekit.data.formats.shapes import Drawing


class JingLing(PerImageTool[dict[str, Any]]):
    name, title = "jingling", "JingLing"
    paints_outlines = True

    def owns(self, content: object) -> TypeGuard[dict[str, Any]]:
        return (
            isinstance(content, dict)
            and isinstance(content.get("outputs"), dict)
            and bool(content.keys() & {"path", "labeled", "size"} or "object" in content["outputs"])
        )

    def drawing(self, content: dict[str, Any], image: Path, source: Path) -> Drawing | None:
        if content.get("labeled") is False:
            return None
        size = content.get("size") or {}
        drawing = Drawing(image, source, shapes.stated_size(size.get("width"), size.get("height")))
        for item in content["outputs"].get("object", ()):
            if "polygon" in item:
                numbers = range(1, len(item["polygon"]) // 2 + 1)
                points = [item["polygon"][f"{axis}{n}"] for n in numbers for axis in "xy"]
                drawing.add(shapes.polygon(item["name"], points))
            elif "bndbox" in item:
                corners = [item["bndbox"][key] for key in ("xmin", "ymin", "xmax", "ymax")]
                drawing.add(shapes.rectangle(item["name"], corners))
            elif kinds := [key for key, value in item.items() if isinstance(value, dict)]:
                drawing.left_out.update(kinds)
            else:
                drawing.tags.append(shapes.class_name(item["name"]))
        return drawing
