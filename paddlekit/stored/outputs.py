"""Knows the files that paddlekit wrote, so that none is read as data and no other is replaced.

Each is known by its own name and content. A mark on the folder would not do: people save into
folders that hold their own files too, and move drawings elsewhere. An output that was changed in
any way is the user's, and a checksum shows that: inside a picture or a page, and else in a receipt.
"""

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from paddlekit.errors import UsageError
from paddlekit.io import atomic
from paddlekit.io.imaging import rasters
from paddlekit.io.storage import receipts
from paddlekit.stored import folder as files

RESULTS_FILE = "predictions.json"
COCO_RESULTS = {"bbox": "bbox.json", "mask": "segm.json"}  # by their keys in the details
PICTURE, MOVIE, LABEL_MAP = "visualize_{}.jpg", "visualize_{}.mp4", "labels_{}.png"
GEOTIFF, SHAPES, RESULTS_SHEET = "labels_{}.tif", "shapes_{}.geojson", "predictions.csv"
RESULT_COLUMNS = (
    "file",
    "frame",
    "track_id",
    "class_id",
    "class_name",
    "score",
    "x1",
    "y1",
    "x2",
    "y2",
)
PAGE_MARK = b'<meta name="generator" content="paddlekit">'
SUSPECTS, DIFFERENCES, DRAFTS = "suspects.csv", "differences.csv", "drafts.csv"
# The sheets for people, by how their names end. With other columns, one is a user's own.
SHEET_COLUMNS = {
    "mistakes.csv": (
        "file",
        "mistake",
        "truth",
        "predicted",
        "score",
        "why",
        "x1",
        "y1",
        "x2",
        "y2",
    ),
    SUSPECTS: (
        "file",
        "given",
        "suggested",
        "score",
        "reason",
        "x1",
        "y1",
        "x2",
        "y2",
        "label_file",
    ),
    DIFFERENCES: ("file", "model", "errors", "description"),
    DRAFTS: ("rank", "file", "source", "doubt", "found", "drafted_by"),
}
_LATER_COLUMNS = {"label_file"}  # a sheet that was written without them is still ours to replace
RECORD_INDENT = " "  # before each record of predictions.json

_DRAWING = re.compile(
    r"visualize_(?P<drawn>.+)\.(jpg|mp4)|labels_(?P<map>.+)\.(png|tif)|shapes_(?P<shapes>.+)\.geojson",
    re.DOTALL,
)
_MARK = b"Predicted by paddlekit"
TIFF_MARK = {"TIFFTAG_SOFTWARE": _MARK.decode()}
MOVIE_MARK = (8 + len(_MARK)).to_bytes(4, "big") + b"free" + _MARK  # a box that players skip
_PNG_HEADER_BYTES, _HEAD_BYTES = 33, 1 << 14
_RECORD = re.compile(rb'\[\r?\n ?\{"image": "([^"\\]|\\.)*", "(predictions": \[|error": ")')
# A file's own checksum is that of its content with zeros in the checksum's place.
_BLANK_SEAL = b" checksum=" + b"0" * len(receipts.checksum(b""))
_SEAL = re.compile(rb"paddlekit( checksum=[0-9a-f]{16})")
_MODEL_SUFFIXES = (".onnx", ".pdparams", ".pdopt", ".pdiparams")


def _seal_of(content: bytes) -> bytes:
    return b" checksum=" + receipts.checksum(content)


def marked_jpeg(content: bytes) -> bytes:
    """Add paddlekit's mark and a checksum to a JPEG, as a comment after its JFIF segment."""
    end, text = 4 + int.from_bytes(content[4:6], "big"), _MARK + _BLANK_SEAL
    comment = b"\xff\xfe" + (2 + len(text)).to_bytes(2, "big") + text
    blank = content[:end] + comment + content[end:]
    return blank.replace(_BLANK_SEAL, _seal_of(blank), 1)


def marked_png(content: bytes) -> bytes:
    """Add paddlekit's mark and a checksum to a PNG, as a text chunk after its header."""

    def with_comment(seal: bytes, has_crc: bool) -> bytes:
        body = b"tEXtComment\0" + _MARK + seal
        crc = zlib.crc32(body) if has_crc else 0
        chunk = (len(body) - 4).to_bytes(4, "big") + body + crc.to_bytes(4, "big")
        return content[:_PNG_HEADER_BYTES] + chunk + content[_PNG_HEADER_BYTES:]

    # The chunk's CRC depends on the checksum, so the checksum must not depend on it.
    return with_comment(_seal_of(with_comment(_BLANK_SEAL, has_crc=False)), has_crc=True)


def sealed_page(content: bytes) -> bytes:
    """Add a checksum to an HTML page, as a comment after PAGE_MARK."""
    blank = content.replace(PAGE_MARK, b"%s<!-- paddlekit%s -->" % (PAGE_MARK, _BLANK_SEAL), 1)
    return blank.replace(_BLANK_SEAL, _seal_of(blank), 1)


def is_edited(path: Path) -> bool:
    """Whether an output differs from what paddlekit wrote.

    Without a checksum nobody can tell. A sheet then counts as edited, as sheets often are.
    """
    if not (seal := _SEAL.search(_head(path))):
        matches = receipts.matches(path)
        return path.suffix == ".csv" if matches is None else not matches
    content, crc = path.read_bytes(), bytes(4 if path.suffix == ".png" else 0)
    blank = content[: seal.start(1)] + _BLANK_SEAL + crc + content[seal.end(1) + len(crc) :]
    return _seal_of(blank) != seal[1]


def _head(path: Path) -> bytes:
    if not path.is_file():  # opening a pipe would wait for ever
        return b""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _has_mark(path: Path) -> bool:
    if path.suffix == ".geojson":
        return b'"generator": "paddlekit"' in _head(path)[:128]
    if path.suffix == ".tif":
        header = rasters.header_of(path)
        return header is not None and header.software == _MARK.decode()
    if path.suffix != ".mp4":
        return _MARK in _head(path)[:128]
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(MOVIE_MARK)))
        return file.read() == MOVIE_MARK


def drawing_stem(name: str) -> str | None:
    """Return the `a` of a name such as `visualize_a.jpg`, or None if no drawing has that name."""
    match = _DRAWING.fullmatch(name)
    return match and (match["drawn"] or match["map"] or match["shapes"])


def _is_details(path: Path) -> bool:
    content = path.read_bytes() if _head(path).startswith(b'{"') else b""
    return all(re.search(rb'"%s": ?\[' % key, content) for key in (b"labels", b"support"))


def _is_coco_results(path: Path) -> bool:
    is_alike = _head(path).startswith((b"[]", b'[{"image_id": '))
    return is_alike and _is_details(path.with_name(files.EVAL_DETAILS))


def _is_in_model(path: Path) -> bool:
    return b"\n_Attributes:" in _head(path.with_name(files.CARD))


def _is_in_run(path: Path) -> bool:
    return _head(path.with_name("metrics.csv")).startswith(b"epoch,step,lr,")


_TESTS: dict[str, Callable[[Path], bool]] = {
    RESULTS_FILE: lambda path: bool(_RECORD.match(_head(path))),
    RESULTS_SHEET: lambda path: _head(path).startswith(
        ",".join(RESULT_COLUMNS).encode("utf-8-sig")
    ),
    receipts.FILE_NAME: lambda path: True,
    files.EVAL_DETAILS: _is_details,
    **dict.fromkeys(COCO_RESULTS.values(), _is_coco_results),
    **dict.fromkeys((files.CARD, files.PROGRAM, files.TRAIN_STATE), _is_in_model),
    **dict.fromkeys(("metrics.csv", "curves.png"), _is_in_run),
}


def is_output(path: Path) -> bool:
    """Whether this file was written by predict, evaluate, check, export or training.

    Only a file with a name like theirs is opened. A drawing that was edited is no output any more.
    A sheet still is one, so that it is never taken for labels.
    """
    name = path.name
    try:
        if name in _TESTS:
            return _TESTS[name](path)
        if name.endswith(_MODEL_SUFFIXES):
            return _is_in_model(path)
        for ending, columns in SHEET_COLUMNS.items():
            if name.endswith(ending):
                headers = columns, [column for column in columns if column not in _LATER_COLUMNS]
                lines = (f"{','.join(header)}\r\n".encode("utf-8-sig") for header in headers)
                return _head(path).startswith(tuple(lines))
        if name.endswith(".html"):
            return PAGE_MARK in _head(path)
        if drawing_stem(name):
            return path.is_file() and _has_mark(path) and not is_edited(path)
        return name.startswith("vdlrecords.")
    except (OSError, ValueError):
        return False


def holds_only_outputs(folder: Path) -> bool:
    """Whether the folder has files, at any depth, and all but the hidden ones are outputs."""
    has_any = False
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if any(Path(root, name).is_symlink() for name in folders):
            return False
        for name in names:
            if not name.startswith("."):
                if not is_output(Path(root, name)):
                    return False
                has_any = True
    return has_any


def check_replaceable(path: Path) -> None:
    """Refuse a path that can't be written, or at which a file of the user's stands."""
    atomic.check_folder_path(path.parent)
    if not os.path.lexists(path):
        return
    if not is_output(path):
        reason = "paddlekit did not write it"
    elif is_edited(path):
        reason = "may have been edited since paddlekit wrote it"
    else:
        return
    raise UsageError(
        f"{path} exists and {reason}, so it is not replaced. Move it, or choose another --save-dir."
    )
