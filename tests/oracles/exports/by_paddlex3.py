"""PaddleX 3's predictor, on the folders that the other scripts have written for it."""

import importlib.metadata
import os
from pathlib import Path

import numpy as np
import yaml
from common import LABELS, do_without, names, record

ASSUMED = ("opencv-contrib-python", "pypdfium2")

os.environ.update(
    PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK="True",
    PADDLE_PDX_EAGER_INIT="False",
    PADDLE_PDX_CACHE_HOME=str(Path("paddlex_cache").absolute()),
)
do_without("modelscope aistudio_sdk aistudio_sdk.errors aistudio_sdk.snapshot_download")

# It tells OpenCV by the name of one build of it, and asks for a PDF reader that it does not use.
do_without("pypdfium2")
version_of = importlib.metadata.version
importlib.metadata.version = lambda name: version_of("numpy" if name in ASSUMED else name)

import paddlex  # noqa: E402


def arrays_of(result):
    if "pred" in result:
        return {"label_map": result["pred"][0]}
    if "class_ids" in result:
        scores = np.full(len(LABELS), np.nan)  # for a tag that is not reported
        scores[result["class_ids"]] = result["scores"]
        return {"scores": scores}
    boxes = result["boxes"]
    rows = [
        [b.get("cls_id", b.get("class_id")), b["score"], *b.get("coordinate", ())] for b in boxes
    ]
    if "masks" not in result:
        return {"rows": np.array(rows)}
    masks = np.zeros((len(rows), *result["input_img"].shape[:2]), bool)
    for plane, part, row in zip(masks, result["masks"], rows, strict=True):  # each cut to its box
        left, top = (round(float(side)) for side in row[2:4] or (0, 0))
        window = plane[top : top + part.shape[0], left : left + part.shape[1]]
        window[:] = part[: len(window), : window.shape[1]]
    return {"rows": np.array(rows), "masks": masks}


def predictor_for(name, onednn=False):
    settings = yaml.safe_load(Path(name, "inference.yml").read_text())
    engine = {"run_mode": "mkldnn" if onednn else "paddle", "cpu_threads": 1}
    model = paddlex.create_model(
        settings["Global"]["model_name"], name, device="cpu", engine_config=engine
    )
    options = {"threshold": 0.01} if "Preprocess" in settings else {}
    return lambda photo: arrays_of(next(iter(model.predict(photo, **options))))


if __name__ == "__main__":
    for name in names():
        record(name, predictor_for(name))
