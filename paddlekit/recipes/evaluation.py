"""Scores any model folder on a dataset folder. An ONNX export needs no Paddle."""

import contextlib
import json
from pathlib import Path
from typing import Any

from paddlekit.core.folder import EVAL_DETAILS
from paddlekit.datasets.base import Dataset
from paddlekit.datasets.folder_data import FolderData
from paddlekit.datasets.layouts import MissingFormatError, read_folder
from paddlekit.errors import DataError
from paddlekit.loading import load_model
from paddlekit.parallel.devices import Devices
from paddlekit.recipes.report import save_report
from paddlekit.utils import atomic, logging
from paddlekit.utils.atomic import PathLike
from paddlekit.utils.plain import to_plain
from paddlekit.utils.text import read_json
from paddlekit.viz.pages import check_page_path


def evaluate_folder(
    model_dir: PathLike,
    data: PathLike,
    split: str,
    batch_size: int,
    devices: Devices | None,
    format: str | None = None,
    report: Path | None = None,
) -> tuple[dict[str, float], dict[str, Any]]:
    """All metrics, and the details on `split`, or on 'all' splits together.

    Where training drew its val split in memory, the same split is drawn again.
    """
    if report:
        check_page_path(report)
    model = load_model(model_dir)
    dataset = split_for(model, read_for(model, data, format), split)
    logging.info(f"Evaluating {model.card.model} on {len(dataset)} images ({split}).")
    metrics, details = model.evaluate(dataset, batch_size, return_details=True, devices=devices)
    metrics = to_plain({**metrics, **details.get("summary", {})})
    if report:
        save_report(report, model, dataset, metrics, details, Path(model_dir).parent / "curves.png")
        logging.info(f"Wrote {report}.")
    return metrics, details


def quantize_folder(
    model: Any, data: PathLike, save_dir: Path, images: int, max_drop: float
) -> dict[str, Any]:
    """Calibrates on the train split, and measures on val."""
    found = read_for(model, data)
    first = "train" if "train" in found.splits else "val"
    calibration, val = (split_for(model, found, split) for split in (first, "val"))
    return model.export_quant_model(
        calibration, save_dir, 1, images, eval_dataset=val, max_drop=max_drop
    )


def read_for(model: Any, data: PathLike, format: str | None = None) -> FolderData:
    """In the format that training was told to read, unless this folder lacks it."""
    if not format and (trained_on := model.card.recipe.get("format")):
        with contextlib.suppress(MissingFormatError):
            return read_folder(data, model.model_type, trained_on)
    return read_folder(data, model.model_type, format)


def split_for(model: Any, found: FolderData, split: str) -> Dataset:
    """With the model's own transforms."""
    if split == "all":
        entries = found.entries
    else:
        recipe = model.card.recipe
        found = found.with_val_split(recipe.get("split_seed", 0))
        if split not in found.splits:
            raise DataError(
                f"{found.root} has no {split} split. Use --split {' or '.join(found.splits)}."
            )
        if found.split_digest and found.split_digest != recipe.get("split_digest"):
            logging.warning(
                f"{found.root} has no val split and is not what this model was trained on, so a "
                "new split is drawn. Use --split all to score every image."
            )
        entries = found.splits[split]
    transforms, tile = model.pipeline().arranged(None, "eval"), model.card.recipe.get("tile")
    return found.dataset(entries, transforms, split=split, tile=tile)


def stored_summary(checkpoint: Path) -> dict[str, float]:
    """The scores that training stored beside its first metric."""
    path = checkpoint / EVAL_DETAILS
    return read_json(path).get("summary", {}) if path.is_file() else {}


def save_details(details: dict[str, Any], save_dir: Path) -> None:
    """Write the details, and a detector's results as the JSON files that COCO's tools read."""
    parts = {
        EVAL_DETAILS: details,
        "bbox.json": details.get("bbox"),
        "segm.json": details.get("mask"),
    }
    for name, content in parts.items():
        if content is not None:
            atomic.write_file(save_dir / name, json.dumps(to_plain(content)).encode())
