"""PaddleX's functions that draw a detector's results and plot its scores."""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paddlekit.data.formats.coco import is_coco
from paddlekit.errors import DataError, UsageError
from paddlekit.inference.result import Result
from paddlekit.inference.stored_details import load_details
from paddlekit.io import atomic
from paddlekit.io.atomic import PathLike
from paddlekit.io.imaging.images import ImageSource
from paddlekit.paddlex.docstrings import documented_like
from paddlekit.runtime import checks, logging
from paddlekit.structures.boxes import from_xywh
from paddlekit.structures.masks import Mask, mask_array
from paddlekit.structures.rle import RLE, Patch
from paddlekit.structures.sample import Instances
from paddlekit.tasks.det.coco_metrics import AREAS, Results, Truth, error_curves, precision_curves
from paddlekit.viz.detections import draw_objects
from paddlekit.viz.precision import draw_error_curves, draw_precision_curves
from paddlekit.viz.predictions import displayable, save_picture


def visualize(
    image: ImageSource,
    result: Sequence[Mapping[str, Any]] | Result,
    threshold: float | None = 0.5,
    save_dir: PathLike | None = "./",
    color: Sequence[Sequence[int]] | None = None,
) -> np.ndarray | None:
    """Draw a detector's boxes and masks on their image.

    Args:
        image: A path, encoded bytes or a BGR array.
        result: What `predict` gave for it.
        threshold: The lowest score that is drawn. None draws all, as suits a result that the
            model's own thresholds have filtered.
        save_dir: Where to write `visualize_<name>`. With None, the BGR picture is returned.
        color: A BGR triple for each class.

    Example:
        >>> model = pdx.load_model("detector/best_model")
        >>> pdx.det.visualize("photo.jpg", model.predict("photo.jpg"), threshold=0.3)
    """
    entries = result.to_json() if isinstance(result, Result) else result
    if not all(isinstance(entry, dict) and "bbox" in entry for entry in entries):
        raise UsageError("result must be what a detector's predict() gives for one image.")
    count = max((entry["category_id"] for entry in entries), default=0) + 1
    if color is not None and (np.shape(color)[1:] != (3,) or len(color) < count):
        raise UsageError(f"color must have a BGR triple for each of at least {count} classes.")
    least = -math.inf if threshold is None else checks.number("threshold", threshold, -math.inf)
    shown = [entry for entry in entries if entry.get("score", 1) >= least]
    if entries and not shown:
        logging.warning_once(
            f"No box reaches threshold={least:g}, so none is drawn. Lower it, or use the model's "
            "own thresholds with model(image).plot()."
        )
    pixels, names = displayable(image), {e["category_id"]: e["category"] for e in shown}
    picture = draw_objects(pixels, _as_objects(shown, pixels.shape[:2]), names, color)
    if save_dir is None:
        return picture
    save_picture(picture, image, save_dir)
    return None


def _as_objects(entries: Sequence[Mapping[str, Any]], shape: tuple[int, ...]) -> Instances:
    """Convert PaddleX's dictionaries. Those that a user wrote may lack scores and masks."""
    has_scores = all("score" in entry for entry in entries)
    return Instances(
        from_xywh([entry["bbox"] for entry in entries]),
        np.array([entry["category_id"] for entry in entries], np.int64),
        mask_array(_as_mask(entry.get("mask"), shape) for entry in entries),
        scores=np.array([entry["score"] for entry in entries], float) if has_scores else None,
    )


def _as_mask(mask: np.ndarray | dict[str, object] | None, shape: tuple[int, ...]) -> Mask:
    """Convert an array or COCO's RLE to a Mask, and check that it has the image's `shape`."""
    if mask is None:
        return Mask(Patch(0, 0, np.zeros((0, 0), bool)))
    runs = RLE.of_coco(mask) if isinstance(mask, dict) else None
    if (runs.size[::-1] if runs else np.asarray(mask).shape) != shape:
        raise UsageError("The masks are not the size of this image. Draw them on their own one.")
    return Mask(runs or Patch(0, 0, np.asarray(mask) > 0).trimmed())


def _truth_and_results(
    file: PathLike | None, gt: Truth | None, boxes: Results | None, masks: Results | None
) -> tuple[Truth, dict[str, Results]]:
    if file is not None:
        details = load_details(file)
        if not is_coco(details.get("gt")):
            raise DataError(f"{file} is not a detector's eval_details.json. Check the path.")
        gt, boxes, masks = details["gt"], details.get("bbox"), details.get("mask")
    results = {
        kind: found for kind, found in (("bbox", boxes), ("segm", masks)) if found is not None
    }
    if gt is None or not is_coco(gt) or not results:
        raise UsageError("Give eval_details_file, or gt and pred_bbox from evaluate()'s details.")
    if all(record.get("iscrowd") for record in gt["annotations"]):
        raise DataError("The truth has no boxes, so there is no recall to plot.")
    images = {image["id"] for image in gt["images"]}
    if any(record.get("image_id") not in images for found in results.values() for record in found):
        raise DataError("The results name images that gt lacks. Take both from one evaluation.")
    return gt, results


def draw_pr_curve(
    eval_details_file: PathLike | None = None,
    gt: Truth | None = None,
    pred_bbox: Results | None = None,
    pred_mask: Results | None = None,
    iou_thresh: float = 0.5,
    save_dir: PathLike = "./",
) -> None:
    """Plot precision against recall, for each class.

    Args:
        eval_details_file: A checkpoint, or its eval_details.json. Without it, give the next two.
        gt: The 'gt' of the details that `evaluate` returns.
        pred_bbox: The 'bbox' of those details.
        pred_mask: The 'mask' of those details, for a second set of plots.
        iou_thresh: The overlap at which a box counts as right.
        save_dir: Where to write `bbox_pr_curve(iou-0.5).png`.

    Example:
        >>> pdx.det.draw_pr_curve("detector/best_model/eval_details.json")
    """
    truth, results = _truth_and_results(eval_details_file, gt, pred_bbox, pred_mask)
    for kind, found in results.items():
        curves = precision_curves(truth, found, kind, checks.number("iou_thresh", iou_thresh, 0, 1))
        picture = draw_precision_curves(curves, f"{kind} AP at IoU {iou_thresh}")
        atomic.write_unless_held(Path(save_dir, f"{kind}_pr_curve(iou-{iou_thresh}).png"), picture)


@documented_like(draw_pr_curve)
def coco_error_analysis(
    eval_details_file: PathLike | None = None,
    gt: Truth | None = None,
    pred_bbox: Results | None = None,
    pred_mask: Results | None = None,
    save_dir: PathLike = "./output",
) -> None:
    """Plot what each kind of error costs, for each class and for all.

    Args:
        save_dir: The plots go to its folders `bbox` and `segm`.

    Example:
        >>> pdx.det.coco_error_analysis("detector/best_model/eval_details.json", save_dir="errors")
    """
    truth, results = _truth_and_results(eval_details_file, gt, pred_bbox, pred_mask)
    for kind, found in results.items():
        curves = error_curves(truth, found, kind)
        for number, (label, steps) in enumerate(curves.items()):
            name = re.sub(r"[^\w-]", "_", label)[:60]
            picture = draw_error_curves(steps, AREAS, label, f"class {number}")
            atomic.write_unless_held(Path(save_dir, kind, f"{kind}-{number}-{name}.png"), picture)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # a size of object that no class has stays NaN
            mean = np.nanmean(list(curves.values()), axis=0)
        picture = draw_error_curves(mean, AREAS, "all classes", "")
        atomic.write_unless_held(Path(save_dir, kind, f"{kind}-allclass.png"), picture)
