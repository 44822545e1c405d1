"""Which columns of a table hold a box, its class and its image's size."""

import itertools
import re
import statistics
from typing import NamedTuple

from paddlekit.data.labels.folder_data import SPLIT_NAMES
from paddlekit.data.tabular.box_forms import Form
from paddlekit.data.tabular.tables import MARKS, Table, is_blank, is_number

# Each is matched against a title in lower case, without punctuation and without `_AFFIXES`.
_TITLES = {
    "x1": "xmin|minx|x1|x?left|xtl|tlx|xtopleft|(upper|top)left(corner)?x|xstart|startx",
    "y1": "ymin|miny|y1|y?top|ytl|tly|ytopleft|(upper|top)left(corner)?y|ystart|starty",
    "x2": "xmax|maxx|x2|x?right|xbr|brx|xbottomright|(lower|bottom)right(corner)?x|xend|endx",
    "y2": "ymax|maxy|y2|y?bottom|ybr|bry|ybottomright|(lower|bottom)right(corner)?y|yend|endy",
    **{f"c{axis}": f"c{axis}|{axis}c|{axis}cent(er|re)|cent(er|re){axis}" for axis in "xy"},
    **{name: name for name in ("x", "y", "x0", "y0", "x3", "y3", "x4", "y4", "x5")},
    "w": "w|width",
    "h": "h|height",
    "image_width": "(image|img|im|frame|original|orig)w(idth)?",
    "image_height": "(image|img|im|frame|original|orig)h(eight)?",
    "angle": "angle|rotation|theta",
    "score": "confidence|conf|score",
    "crowd": "iscrowd|crowd|isgroupof",
    "difficult": "(is)?difficult",
}
_AFFIXES = re.compile(r"^(boundingbox|bndbox|bbox|box|roi|rect)|(px|pixels|norm|normali[sz]ed)$")
_CLASS_TITLES = (  # the likelier first
    "(class|label|category|object|tag)s?names?|annotationtag",
    "class(es)?|labels?|categor(y|ies)|tags?|标签|类别",
    "names?|object|(object|cell)?type|species",
    "(class|label|category|cat)(id|idx|index)|cls|target",
)
_CELL_TITLE = re.compile(
    r"(bounding|b)?box(es)?(string)?(xyxy|xywh|cxcywh)?|xyxy|xywh|cxcywh|bounds|annotations?"
    r"|coord(inate)?s|rect(angle)?|geometry|regionshapeattributes"
)
_CELL_FORMS = {
    "xyxy": Form.CORNERS,
    "bounds": Form.CORNERS,
    "xywh": Form.SIZES,
    "cxcywh": Form.CENTRES,
}
_ANY_FORM = (Form.SIZES, Form.CORNERS, Form.CENTRES)
_SHAPES: tuple[tuple[str, tuple[Form, ...]], ...] = (
    ("x1 y1 x2 y2 x3 y3 x4 y4", ()),
    ("x0 y0 x1 y1 x2 y2 x3 y3", ()),
    ("x0 y0 x1 y1", (Form.CORNERS,)),
    ("x1 y1 x2 y2", (Form.CORNERS,)),
    ("x y x2 y2", (Form.CORNERS,)),
    ("x1 y1 w h", (Form.SIZES,)),
    ("x0 y0 w h", (Form.SIZES,)),
    ("cx cy w h", (Form.CENTRES,)),
    ("x y w h", (Form.SIZES, Form.CENTRES)),
)
_SPLIT_WORDS = {*SPLIT_NAMES, "unassigned", ""}


class BoxColumns(NamedTuple):
    """`shape` is one column with whole boxes, four with a number each, or eight for corners.

    Without a header it may be five, of which one is the class, or none if they are unclear.
    """

    shape: list[int]
    forms: tuple[Form, ...]  # that the titles allow, the usual first
    name: int | None
    others: dict[str, int]  # by their keys in `_TITLES`, and "split"


def _filled(table: Table, column: int) -> list[str]:
    return [value for value in table.values(column) if not is_blank(value)]


def _are_marks(table: Table, columns: list[int]) -> bool:
    """Classes may be called left, top and so on too, but then their columns hold only marks."""
    values = {value.lower() for column in columns for value in _filled(table, column)}
    return bool(values) and values <= MARKS


def _class_column(table: Table, free: list[int]) -> int | None:
    named = [
        column
        for titles in _CLASS_TITLES
        for column in free
        if re.fullmatch(titles, table.key(column)) and _filled(table, column)
    ]
    return min(named, key=lambda column: all(map(is_number, _filled(table, column))), default=None)


def _holds_boxes(table: Table, column: int) -> bool:
    """Label Studio and VIA write JSON under any title."""
    cells = _filled(table, column)
    if _CELL_TITLE.fullmatch(table.key(column)):
        return any(len(re.findall(r"\d[\d.]*", cell)) >= 4 for cell in cells)
    return any(re.search(r"\{.*[\"']width[\"']", cell[:500]) for cell in cells[:50])


def _by_titles(table: Table) -> BoxColumns | None:
    roles: dict[str, int] = {}
    # `w` or `bbox_width` comes before a plain `width`, which is then the image's.
    for column in sorted(table.other_columns, key=lambda c: table.key(c) in ("width", "height")):
        key = _AFFIXES.sub("", table.key(column))
        role = next((role for role, titles in _TITLES.items() if re.fullmatch(titles, key)), None)
        if role and roles.setdefault(role, column) != column and key in ("width", "height"):
            roles.setdefault(f"image_{key}", column)
    for names, forms in _SHAPES:
        shape = [roles.get(name, -1) for name in names.split()]
        is_keypoints = "x5" in roles or (forms and "x3" in roles)
        if -1 not in shape and not is_keypoints and not _are_marks(table, shape):
            break
    else:
        if not (shape := [c for c in table.other_columns if _holds_boxes(table, c)][:1]):
            return None
        named = [form for end, form in _CELL_FORMS.items() if table.key(shape[0]).endswith(end)]
        forms = tuple(named) or _ANY_FORM
    for short, side in (("w", "width"), ("h", "height")):
        if short in roles and roles[short] not in shape and table.key(roles[short]) == side:
            roles.setdefault(f"image_{side}", roles[short])
    free = [column for column in table.other_columns if column not in shape]
    return BoxColumns(shape, forms, _class_column(table, free), roles)


def _is_ragged(table: Table, columns: list[int]) -> bool:
    """Tells lists of class ids from boxes, which have all of their numbers or none."""
    counts = [sum(not is_blank(row.cell(column)) for column in columns) for row in table.rows]
    return 2 * counts.count(len(columns)) < len(counts) - counts.count(0)


def _by_content(table: Table) -> BoxColumns | None:
    """Finds four numbers in a row and a name, as RetinaNet and AutoML write without a header."""
    columns = [c for c in table.other_columns if _filled(table, c)]
    # A few mistyped numbers must not hide that these are boxes; the reader names them.
    shares = {c: statistics.fmean(map(is_number, _filled(table, c))) for c in columns}
    numeric = {column for column in columns if shares[column] >= 0.5}
    words, others = [c for c in columns if c not in numeric], {}
    for column in words if len(words) > 1 else ():  # a lone one may be the class `train`
        if {value.lower() for value in table.values(column)} <= _SPLIT_WORDS:
            others["split"] = column
    words = [column for column in words if column != others.get("split")]
    in_order = sorted([*columns, table.image_column])
    runs = [list(run) for key, run in itertools.groupby(in_order, numeric.__contains__) if key]
    runs = [run for run in runs if len(run) >= 4 and not _are_marks(table, run)]
    if not runs or _is_ragged(table, runs[0]):
        return None
    run, forms = runs[0], (Form.CORNERS, Form.SIZES, Form.CENTRES)
    if len(runs) > 1 or len(run) > 5 or len(words) > 1:
        return BoxColumns([], forms, None, others)
    if len(run) == 5 and not words:  # the classes may be digits and letters
        words = [end for end in (run[0], run[-1]) if shares[end] < 1][-1:]
        run = [column for column in run if column not in words]
    return BoxColumns(run, forms, words[0] if words else None, others)


def box_columns(table: Table) -> BoxColumns | None:
    """Returns the columns of a table's boxes, or None if it holds none."""
    is_titled = table.header and not all(is_number(t) or not t for t in table.header)
    return _by_titles(table) if is_titled else _by_content(table)


def has_boxes(table: Table) -> bool:
    return box_columns(table) is not None
