"""Fine-tunes a copy of a model with int8's rounding, and the original as its teacher."""

import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from paddlekit.data.loading.dataset import Dataset
from paddlekit.engine import running
from paddlekit.errors import DataError
from paddlekit.inference.probes import probe_batch, usual_size
from paddlekit.inference.timing import median_seconds
from paddlekit.models.backbones.dinov2 import PRETRAINED_PARTS
from paddlekit.models.base import BaseAPI, load_checkpoint
from paddlekit.options.keywords import Settings
from paddlekit.paddlex.models import Model
from paddlekit.runtime import clock, logging
from paddlekit.runtime.checks import counted
from paddlekit.runtime.names import Folders
from paddlekit.workflows.plans.further import further_plan, image_size_of
from paddlekit.workflows.plans.plan import FolderRequest
from paddlekit.workflows.plans.planning import with_recipes_choices

# The weights need only get used to the rounding, which takes some steps and a low rate.
_STEPS, _LR_SCALE = 600, 0.1
_MOST_EPOCHS = 40
_PASSES_IN_A_STEP = 6  # as long as so many forward passes, with the teacher's


def _seconds_for_an_image(model: BaseAPI) -> float:
    pipeline = model.pipeline()
    image = probe_batch(1, usual_size(pipeline), model.card.input_channel)
    images = image if pipeline.decoder.takes_one_image else np.repeat(image, 4, axis=0)
    return median_seconds([(pipeline.runner, images)])[0] / len(images) * _PASSES_IN_A_STEP


def _without(dataset: Dataset, others: Dataset) -> Dataset:
    seen = {entry[0] for entry in others.file_list}
    if not any(entry[0] in seen for entry in dataset.file_list):
        return dataset
    rest = copy.copy(dataset)
    rest.file_list = [entry for entry in dataset.file_list if entry[0] not in seen]
    if not rest.file_list:
        raise DataError(
            "Quantization-aware training needs images apart from those that measure it. Give "
            "--data with a train and a val split."
        )
    return rest


def retrained(
    original: Model, data: Folders, held_out: Dataset, folder: Path, finding: str
) -> BaseAPI:
    """It never sees `held_out`, and no score chooses its epoch, so they can still measure it."""
    source = Path(str(original.card.folder))
    model = load_checkpoint(source)
    model.fixed_input_shape = original.card.fixed_input_shape
    request = FolderRequest(data=data, save_dir=folder, settings={"teacher": source})
    request, start = request.started(model)
    plan = further_plan(request, start, model)
    train_set, size = _without(plan.train_set, held_out), image_size_of(model, plan.recipe)
    batch = plan.recipe.batch_size(len(plan.start.devices), size)
    epochs = min(math.ceil(_STEPS * batch / len(train_set)), _MOST_EPOCHS)
    fixed: Settings = {"quant_aware": True, "pretrain_weights": None, "rebalance": False}
    fixed |= {"use_vdl": False, "save_optimizer": False, "save_interval_epochs": epochs}
    fixed["freeze_bn"] = True  # A batch's statistics would round otherwise than the export does.
    if model.card.recipe.get("is_frozen"):
        names = [name for name, _ in model.net.named_parameters()]
        parts = *PRETRAINED_PARTS, "probe"
        fixed["freeze"] = [part for part in parts if any(n.startswith(part) for n in names)]
    asked = replace(request, epochs=epochs)
    start = with_recipes_choices(plan.start, asked, plan.recipe, model, size, fixed, _LR_SCALE)
    model.move_to(start.devices[0])
    seconds = epochs * len(train_set) * _seconds_for_an_image(model) / len(start.devices)
    logging.info(
        f"{finding}, so the model is fine-tuned with int8's rounding: {counted(epochs, 'epoch')} "
        f"on the train split, which may take {clock.in_words(seconds)}."
    )
    plan = replace(plan, start=start, train_set=train_set, val_set=None, keeps_checkpoints=False)
    with clock.running():
        running.train(plan)
    return model
