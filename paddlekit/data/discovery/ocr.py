"""Tells the label files of PaddleOCR and of PaddleX 3's text modules, which are refused."""

import contextlib
import re
from pathlib import Path

from paddlekit.data.files.survey import Survey
from paddlekit.data.labels.folder_data import FolderData, LabelKind
from paddlekit.errors import DataError

_MOST_FILES, _BYTES_READ, _FEWEST_TO_TELL = 20, 1 << 16, 20
_NEARLY_ALL = 0.9
_IMAGE_AND_TEXT = re.compile(r"[^\t]+\.\w{2,4}(?:\"\])?\t([^\t]+)")
_FILE_NAME = re.compile(r".+\.[a-z]{3,4}", re.IGNORECASE)


def refuse_ocr(survey: Survey, found: FolderData | None) -> None:
    """`found` is what the folder reads as, if anything. Its texts would pass for class names."""
    if found and found.kind not in (LabelKind.CLASS, LabelKind.TAGS):
        return
    files = sorted(survey.files(".txt"), key=lambda path: len(path.parts))[:_MOST_FILES]
    starts = {path: _first_lines(path) for path in files}
    has_alphabet = any("dict" in path.stem.lower() and _is_alphabet(starts[path]) for path in files)
    has_classes = found is not None and 2 * len(found.labels) < len(found.entries)
    for path, lines in starts.items():
        texts = [match[1] for line in lines if (match := _IMAGE_AND_TEXT.fullmatch(line))]
        if not texts or len(texts) < _NEARLY_ALL * len(lines):
            continue
        if any(text.startswith("[") and '"transcription"' in text for text in texts):
            raise _refusal(path, "text detection")
        if "rec_gt" in path.stem.lower() or _are_transcripts(texts, has_alphabet, has_classes):
            raise _refusal(path, "text recognition")


def _first_lines(path: Path) -> list[str]:
    """Only the lines' form matters, so their encoding does not. The last may be cut short."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(_BYTES_READ)
        encoding = "utf-16" if start[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return [line for line in start.decode(encoding, "replace").splitlines() if line.strip()]
    return []


def _is_alphabet(lines: list[str]) -> bool:
    return len(lines) > 1 and sum(len(line.strip()) <= 2 for line in lines) > len(lines) / 2


def _are_transcripts(texts: list[str], has_alphabet: bool, has_classes: bool) -> bool:
    """Classes come again and again, and a mask's or another label file's name is no text."""
    distinct = len({text for text in texts if not _FILE_NAME.fullmatch(text)}) / len(texts)
    if has_alphabet:
        return distinct > 0.5
    is_wordy = sum(any(map(str.isalpha, text)) for text in texts) > len(texts) / 2
    return not has_classes and is_wordy and len(texts) >= _FEWEST_TO_TELL and distinct > _NEARLY_ALL


def _refusal(path: Path, task: str) -> DataError:
    return DataError(
        f"{path} holds labels for {task}. paddlekit does no OCR, which is PaddleOCR's job: train "
        "on this folder there."
    )
