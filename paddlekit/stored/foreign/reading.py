"""Tells which tool wrote a folder's description, and refuses the tasks that paddlekit lacks."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from paddlekit.errors import ModelError
from paddlekit.stored.foreign import documents, paddleclas, paddledet, paddleseg, paddlex2
from paddlekit.stored.foreign.description import as_model_yml
from paddlekit.stored.foreign.steps import UnsupportedError

FILE_NAMES = (
    *("inference.yml", "infer_cfg.yml", "deploy.yaml"),
    *("inference.yaml", "infer_cfg.yaml", "deploy.yml"),
)

_BY_KEY = {
    "Deploy": paddleseg.describe,
    "Preprocess": paddledet.describe,
    "PreProcess": paddleclas.describe,
}
_OCR_STEPS = re.compile(
    r"\w*LabelDecode|\w*OCRDecode|UniMERNetDecode|(DB|EAST|SAST|PSE|FCE|PG)PostProcess"
)
# The parts of PaddleX 3's model names that stand for its other tasks.
_OTHER_TASKS = {
    "anomaly detection": "STFPM",
    "unwarping": "UVDoc",
    "pose estimation": "TinyPose",
    "embeddings": "ShiTuV2_rec|MobileFaceNet|ResNet50_face",
    "video": "PP-TSM|YOWO",
    "time series": "Linear|Nonstationary|PatchTST|TiDE|TimesNet|AutoEncoder_ad",
    "prompts": "GroundingDINO|YOLO-World|SAM-H",
}


def description_in(folder: Path) -> Path | None:
    return next((path for name in FILE_NAMES if (path := folder / name).is_file()), None)


def is_foreign(path: Path, text: str) -> bool:
    return path.name in FILE_NAMES or paddlex2.wrote(text)


def translate(path: Path, text: str) -> dict[str, object]:
    """What our model.yml would say for the folder whose description, at `path`, is `text`."""
    document = msgspec.convert(documents.parsed(text), dict[str, object])
    with _refusing(path):
        if path.name not in FILE_NAMES:
            return paddlex2.as_our_model_yml(document, path.parent)
        settings = document.get("Global")
        name = str(settings.get("model_name") or "") if isinstance(settings, dict) else ""
        _refuse_other_tasks(document, name, path)
        for key, describe in _BY_KEY.items():
            if key in document:
                return as_model_yml(describe(document, name or None), path.parent)
        raise UnsupportedError(
            f"a task other than classes, boxes, masks or label maps ({name or 'it names none'})"
        )


@contextlib.contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise ModelError(
            f"{path} can't be opened, as it needs {error}. docs/other-exports.md lists what opens."
        ) from error


def _refuse_other_tasks(document: dict[str, object], name: str, path: Path) -> None:
    after = document.get("PostProcess")
    step = str(after.get("name")) if isinstance(after, dict) else ""
    if _OCR_STEPS.fullmatch(step) or ("OCR" in name and "Preprocess" not in document):
        raise ModelError(
            f"{path} describes an OCR model ({name or step}). paddlekit does no OCR, which is "
            "PaddleOCR's job: run it there."
        )
    for task, pattern in _OTHER_TASKS.items():
        if re.search(pattern, name):
            raise UnsupportedError(f"PaddleX's own code for {task} ({name})")
