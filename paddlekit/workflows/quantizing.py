"""`export --format int8` on a folder. An ONNX export calibrates here without Paddle."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paddlekit import tasks
from paddlekit.data.loading.dataset import Dataset
from paddlekit.errors import ExportError
from paddlekit.export.methods import write_int8
from paddlekit.inference.pipeline import Tile
from paddlekit.io import workspaces
from paddlekit.paddlex.models import Model
from paddlekit.runtime.names import Folders
from paddlekit.workflows.evaluation import dataset_of, read_for
from paddlekit.workflows.scored_images import entries_for, scored_images

if TYPE_CHECKING:
    from paddlekit.export.int8 import WriteFloatOnnx


def _obstacle(model: Model, trains_on: str, measures_on: str) -> str | None:
    """Why it can't be trained for int8, with the cure."""
    if model.card.kind != "checkpoint":
        return "an export can't be trained. Give its checkpoint, such as best_model"
    if not tasks.of_card(model.card).learns_by_steps or not model.card.folder:
        return f"{model.card.model} does not learn by steps. Calibrate on more images"
    if trains_on != "train" or measures_on == "all":
        return (
            "it needs labelled training images apart from those that measure it. Give --data with "
            "a train and a val split, as `paddlekit split` makes them"
        )
    return None


def quantize_folder(
    model: Model,
    data: Folders,
    save_dir: Path,
    images: int,
    max_drop: float,
    end_to_end: bool = False,
    score_threshold: float | None = None,
    min_recall: float | None = None,
    tile: Tile = "model",
) -> dict[str, Any]:
    """Export an int8 model, calibrated or fine-tuned on the train split and measured on val."""
    asked = images, max_drop, end_to_end, tile, score_threshold, min_recall
    if not data:
        return write_int8(model, save_dir, None, None, *asked)
    found = read_for(model, data)
    first = "train" if "train" in found.splits else "val"
    calibration = dataset_of(model, found, entries_for(found, first, model.card)[1], first)
    # Trained images can still show what int8 loses, but they would set thresholds too high.
    part, entries, _ = scored_images(
        found, "val", [model.card], may_be_trained=not min_recall, may_be_drafts=not min_recall
    )

    def retrain(finding: str, held_out: Dataset) -> "WriteFloatOnnx":
        if obstacle := _obstacle(model, first, part):
            raise ExportError(
                f"{finding}, so nothing was written. Quantization-aware training may mend that, "
                f"but {obstacle}. Or raise max_drop, or export in float."
            )
        from paddlekit.workflows.quant_aware import retrained  # which needs Paddle

        folder = cleanup.enter_context(workspaces.scratch())
        return retrained(model, data, held_out, folder, finding).write_float_onnx

    with contextlib.ExitStack() as cleanup:
        val = dataset_of(model, found, entries, part)
        return write_int8(model, save_dir, calibration, val, *asked, retrain)
