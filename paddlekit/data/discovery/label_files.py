"""The files that look like labels, in any format or none, judged by their names and first lines."""

import collections
import contextlib
import enum
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from paddlekit.data.context import ReadContext
from paddlekit.data.files import roles
from paddlekit.data.files.pairing import name_words
from paddlekit.data.files.survey import Survey
from paddlekit.data.masks.colour_tables import TABLE_NAMES
from paddlekit.data.tabular.tables import TABLES
from paddlekit.errors import DataError
from paddlekit.io.imaging.images import SUFFIXES
from paddlekit.io.text.encodings import UnclearEncodingError
from paddlekit.stored.sheets import WORKBOOKS

TEXT: tuple[str, ...] = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".geojson")
TEXT += (".xml", ".pts", ".lst", ".odgt")
BINARY = (*WORKBOOKS, ".mat", ".parquet", ".h5", ".pkl", ".npz", ".shp")

_HEAD_BYTES = 1 << 14
_LABEL_WORD = re.compile(
    r"labels?|annos?|annot|annotations?|gts?|truths?|groundtruth|b?box(es)?|bbx|keypoints"
    r"|landmarks|标注|标签"
)
_SPLIT_WORD = re.compile(r"splits?|train(ing|val)?|val(id|idation)?|test(ing)?")
_CLASS_LIST = re.compile(r"class|label|categor|names|synset|wnids|words")
_SHAPE_KEY = re.compile(
    r"""(?i)["'<](\w*box(es)?|box2d|points|polygons?|keypoints|landmarks|segmentation|geometry"""
    r"""|x_?min|annotations)["'> ]"""
)
_CLASS_KEY = re.compile(r"""(?i)["'<](labels?|class(es|_?name|_?id)?|category(_?id)?)["'> ]""")
_JSON_VALUE = r'("[^"]*"|\d+)'
_JSON_CLASS = re.compile(rf'(?i)"(?:label|class(?:_?name|_?id)?|category)"\s*:\s*{_JSON_VALUE}')
_FILE_IN_JSON = re.compile(r'"([^"]{1,1000}\.[A-Za-z]{3,4})"')
_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?(e[-+]?\d+)?")
_CELLS = re.compile(r"""[\s,;|"'<>=:()\[\]{}]+""")
_FILE_NAME = re.compile(
    rf"""(?i)(?<![^\\/\n\t,;|"'<>=])[^\\/\n\t,;|"'<>=]{{1,255}}?"""
    rf"""({"|".join(map(re.escape, sorted(SUFFIXES)))})\b"""
)


class Holds(enum.Enum):
    SHAPES = "boxes, points or outlines"
    CLASSES = "labels"
    NAMES = "the images' names"
    OTHER = "something else"


class LabelFile(NamedTuple):
    path: Path
    holds: Holds
    is_per_image: bool = False


def head(path: Path, size: int = _HEAD_BYTES) -> str:
    """Returns the start of a file as text. In an encoding other than UTF-8, only ASCII is kept."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return ""
        with path.open("rb") as file:
            data = file.read(size)
    except OSError:
        return ""
    return data.replace(b"\0", b"").decode("utf-8-sig", errors="ignore").replace("\r", "\n")


def find_label_files(survey: Survey, known: Collection[Path] = ()) -> list[LabelFile]:
    """Lists likely label files, other than the `known`. Of per-image files a few are read."""
    paths = [path for path in survey.files(*TEXT, *BINARY) if path not in known]
    paths = [path for path in paths if not _is_setting(path)]
    cores = {roles.core_and_ending(image.stem)[0] for image in survey.images} if paths else set()
    found, per_image = [], collections.defaultdict(list)
    for path in paths:
        if _has_images_name(survey, cores, path.stem):
            per_image[path.parent, path.suffix].append(path)
        elif holds := _common_file_holds(survey, path):
            found.append(LabelFile(path, holds))
    for files in per_image.values():
        seen = {_own_file_holds(path) for path in roles.sample(files)}
        holds = next(holds for holds in Holds if holds in seen)
        found += [LabelFile(path, holds, True) for path in files]
    return found


def refuse_unclear_encoding(
    context: ReadContext, files: Sequence[LabelFile], *wanted: Holds
) -> None:
    """No reader knows a file for its own if it can't decode it, so that cause is named here."""
    texts = [f.path for f in files if f.holds in wanted and f.path.suffix.lower() in TEXT]
    for path in roles.sample(texts):
        try:
            context.text(path)
        except UnclearEncodingError:
            raise
        except DataError:
            continue  # it is named later, among the files that were not read


def _is_setting(path: Path) -> bool:
    name = path.name.lower()
    is_about = name.startswith(("readme", "license", "licence")) or "submission" in name
    return is_about or name in TABLE_NAMES


def _has_images_name(survey: Survey, cores: Collection[str], stem: str) -> bool:
    """Accepts `a.json` for the image `a.jpg`, and also `a.jpg.json` or `gt_a.txt`."""
    stems = (stem, stem.rpartition(".")[0], re.sub(r"(?i)^(gt|labels?|anno?)[-_]", "", stem))
    return any(map(survey.images_named, stems)) or roles.core_and_ending(stem)[0] in cores


def _own_file_holds(path: Path) -> Holds:
    if path.suffix.lower() in BINARY:
        return Holds.SHAPES if path.suffix.lower() in (".mat", ".shp") else Holds.OTHER
    text = head(path)
    if path.suffix.lower() == ".pts" or _has_shapes(path, text):
        return Holds.SHAPES
    return Holds.CLASSES if _CLASS_KEY.search(text) else Holds.OTHER


def _has_shapes(path: Path, text: str) -> bool:
    if "json" in path.suffix.lower() or text.lstrip()[:1] in ("{", "<"):
        return bool(_SHAPE_KEY.search(text))
    rows = [_CELLS.split(line.strip()) for line in text.split("\n")[:60] if line.strip()]
    counts = [(sum(bool(_NUMBER.fullmatch(cell)) for cell in row), len(row)) for row in rows]
    return 4 * sum(numbers >= max(4, cells / 2) for numbers, cells in counts) > len(rows)


def _common_file_holds(survey: Survey, path: Path) -> Holds | None:
    words = name_words(path.stem)
    is_named = any(map(_LABEL_WORD.fullmatch, words))
    is_split = any(map(_SPLIT_WORD.fullmatch, words))
    if path.suffix.lower() in BINARY:
        return Holds.CLASSES if is_named else Holds.OTHER if is_split else None
    text = head(path)
    lines = [line.strip() for line in text.split("\n") if line.strip()][:60]
    has_shapes = _has_shapes(path, text)
    if not _names_images(survey, text, lines):
        is_like_coco = re.search(r'"(images|categories|licenses)"\s*:\s*\[|"info"\s*:\s*\{', text)
        if has_shapes and (is_named or is_like_coco):
            return Holds.SHAPES
        if is_like_coco or (has_shapes and "json" in path.suffix.lower()):
            return Holds.OTHER
        is_table = any(len(_CELLS.split(line)) > 1 for line in lines)
        is_table = is_table and not (_CLASS_LIST.search(path.stem.lower()) and len(words) < 3)
        return Holds.OTHER if is_table and (is_named or is_split) else None
    if has_shapes and path.suffix.lower() not in TABLES:
        return Holds.SHAPES
    if all(survey.images_named(_stem(line)) for line in lines[:-1] or lines):
        return Holds.NAMES
    return Holds.CLASSES if is_named or _CLASS_KEY.search(text) else Holds.OTHER


def _stem(written: str) -> str:
    name = written.replace("\\", "/").rpartition("/")[2].strip()
    stem, dot, ending = name.rpartition(".")
    return stem if f"{dot}{ending}".lower() in (*SUFFIXES, ".npy") else name


def _names_images(survey: Survey, text: str, lines: list[str]) -> bool:
    """A bare number is no evidence, since images may be called 1.jpg."""
    if any(survey.images_named(_stem(match[0])) for match in _FILE_NAME.finditer(text)):
        return True
    cells = {cell for cell in _CELLS.split(text) if len(cell) > 3 and not cell.isdecimal()}
    count = sum(bool(survey.images_named(_stem(cell))) for cell in cells)
    return count >= max(1, len(lines) // 4)


def stated_classes(survey: Survey, file: LabelFile) -> dict[Path, str]:
    """Returns the class of each image that the file's first lines or records name."""
    found, text = {}, head(file.path)
    if "json" not in file.path.suffix.lower():
        pairs = [line.split() for line in text.split("\n") if len(line.split()) == 2]
    elif file.holds is not Holds.CLASSES:
        pairs = []
    elif labelled := [r for r in re.findall(r"\{[^{}]*\}", text) if _JSON_CLASS.search(r)]:
        pairs = [[*_FILE_IN_JSON.findall(r)[:1], *_JSON_CLASS.findall(r)[:1]] for r in labelled]
    else:
        pairs = re.findall(rf"{_FILE_IN_JSON.pattern}\s*:\s*{_JSON_VALUE}", text)
    for name, value in (pair for pair in pairs if len(pair) == 2):
        with contextlib.suppress(DataError):  # a name that several images have
            if image := survey.find_image(file.path, name):
                found[image] = value
    return found


def lists_classes(survey: Survey, names: Collection[str], also: Collection[str] = ()) -> bool:
    """Whether a file such as classes.txt has these names, which shows that they are classes.

    Files with the endings in `also` are searched too.
    """
    for path in survey.files(".txt", ".names", ".json", *also):
        if _CLASS_LIST.search(path.name.lower()) and not survey.images_named(path.stem):
            text = head(path)
            is_there = (
                re.search(rf"(?<!\w){re.escape(n)}(?![\w/\\])", text) for n in sorted(names)
            )
            if all(next(is_there, True) for _ in range(20)):
                return True
    return False
