"""CVAT's skeletons: a label with a label for each point, and a drawing that joins them."""

import html
import math
import re
from xml.etree.ElementTree import Element, SubElement

from paddlekit.data.formats import shapes
from paddlekit.data.formats.shapes import Drawing
from paddlekit.data.formats.writing import Shape
from paddlekit.structures.skeleton import Skeleton

_TAG = re.compile(r"<(?:line|circle)\b([^<>]*)>")
_ATTRIBUTE = re.compile(r'data-([\w-]{1,20})="([^"]*)"')


def add_points(drawing: Drawing, element: Element, number: int) -> None:
    """Reads a `skeleton`, or `points` that stand alone. A point that is outside is unlabelled."""
    group, is_skeleton = int(element.get("group_id", 0)) or None, element.tag == "skeleton"
    for part in element.findall("points") if is_skeleton else [element]:
        if "1" not in (part.get("outside"), element.get("outside")):
            drawing.add_points(
                part.get("label"),
                [point.split(",") for point in part.get("points", "").split(";")],
                group,
                is_hidden="1" in (part.get("occluded"), element.get("occluded")),
                owner=element.get("label") if is_skeleton else None,
                figure=number if is_skeleton else None,
            )


def declared_skeletons(root: Element) -> dict[str, Skeleton]:
    labels, found = root.findall("meta/*/labels/label"), {}
    for label in labels:
        name = label.findtext("name")
        parts = [part for part in labels if name and part.findtext("parent") == name]
        if names := tuple(dict.fromkeys(shapes.class_name(p.findtext("name")) for p in parts)):
            edges = _edges(label.findtext("svg") or "", names)
            found[shapes.class_name(name)] = Skeleton(names, edges)
    return found


def _edges(svg: str, names: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    tags = [dict(_ATTRIBUTE.findall(tag)) for tag in _TAG.findall(svg)]
    nodes = {tag.get("node-id"): html.unescape(tag.get("label-name", "")) for tag in tags}
    lines = (tag for tag in tags if "node-from" in tag and "node-to" in tag)
    edges = ((nodes.get(tag["node-from"], ""), nodes.get(tag["node-to"], "")) for tag in lines)
    return tuple(edge for edge in edges if set(edge) <= set(names))


def declare_skeleton(listed: Element, label: Element, name: str, skeleton: Skeleton) -> None:
    SubElement(label, "type").text = "skeleton"
    SubElement(label, "svg").text = _svg(skeleton)
    for point in skeleton.names:
        part = SubElement(listed, "label")
        for tag, text in (
            ("name", point),
            ("type", "points"),
            ("attributes", ""),
            ("parent", name),
        ):
            SubElement(part, tag).text = text


def _svg(skeleton: Skeleton) -> str:
    """Lays the points on a ring, which is where those of a newly drawn skeleton start."""
    ids = {name: number for number, name in enumerate(skeleton.names, 1)}
    turns = {name: 2 * math.pi * number / len(ids) for name, number in ids.items()}
    x, y = (
        {n: round(50 + 40 * f(turn), 2) for n, turn in turns.items()} for f in (math.cos, math.sin)
    )
    lines = [
        f'<line x1="{x[a]}" y1="{y[a]}" x2="{x[b]}" y2="{y[b]}" data-type="edge" '
        f'data-node-from="{ids[a]}" data-node-to="{ids[b]}"></line>'
        for a, b in skeleton.edges
    ]
    circles = [
        f'<circle r="1.5" cx="{x[name]}" cy="{y[name]}" data-type="element node" data-element-id='
        f'"{number}" data-node-id="{number}" data-label-name="{html.escape(name)}"></circle>'
        for name, number in ids.items()
    ]
    return "\n".join([*lines, *circles])


def add_skeleton(record: Element, shape: Shape, skeleton: Skeleton, common: dict[str, str]) -> None:
    """CVAT wants every point, so an unlabelled one is marked as outside."""
    element, own = SubElement(record, "skeleton", common), {p.name: p for p in shape.keypoints}
    for name in skeleton.names:
        _, x, y, is_hidden = own.get(name, shape.keypoints[0]._replace(is_hidden=False))
        flags = {"outside": str(int(name not in own)), "occluded": str(int(is_hidden))}
        place = {"points": f"{x:.10g},{y:.10g}"}
        SubElement(element, "points", {"label": name, "source": common["source"]} | flags | place)
