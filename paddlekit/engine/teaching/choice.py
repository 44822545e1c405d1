"""Learning from a teacher's outputs too, and finding that teacher again on resuming."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import paddle

from paddlekit.core.sample import Batch
from paddlekit.engine.checkpoint import TrainState
from paddlekit.engine.trainable import Trainable
from paddlekit.engine.updates import Loss
from paddlekit.errors import ModelError, UsageError
from paddlekit.nn.programs import device_of
from paddlekit.utils import logging
from paddlekit.weights.state import fingerprint

LoadModel = Callable[[Path], Trainable]


def check_teacher(teacher: object, model: Trainable, labels: list[str]) -> Trainable:
    refusal = UsageError("teacher must be another live model, for the same task and labels.")
    if not hasattr(teacher, "build_program") or teacher is model:
        raise refusal
    live = cast(Trainable, teacher)
    own, theirs = model.card, live.card
    is_alike = (theirs.model_type, theirs.num_classes) == (own.model_type, own.num_classes)
    if not is_alike or live.postprocessor_class(theirs).dataset_labels not in (None, labels):
        raise refusal
    is_twin = (theirs.model, theirs.init_params) == (own.model, own.init_params)
    if model.postprocessor_class.outputs_differ_by_family and not is_twin:
        raise UsageError(f"A {own.model_type}'s teacher must be built with the same arguments.")
    return live


def teacher_record(teacher: Trainable) -> dict[str, object]:
    """What a checkpoint keeps of it."""
    return {"folder": teacher.card.folder, "weights": fingerprint(teacher.net)}


def resumed_teacher(state: TrainState, load: LoadModel) -> Trainable | None:
    """The teacher of a run that is resumed without a word about one."""
    cure = "Pass it again with teacher=, or go on without one with teacher=None."
    if not (record := state.settings.get("teacher")):
        # Format 1 began without the record, but the log of losses shows a teacher.
        rows = state.hooks.get("History", {}).get("rows", ())
        if "teacher" not in state.settings and any("train_loss_teacher" in row for row in rows):
            logging.warning(f"That run had a teacher, and this has none. {cure}")
        return None
    if not (folder := record["folder"]):
        raise UsageError(f"That run had a teacher, which came from no folder. {cure}")
    try:
        teacher = load(Path(folder))
    except ModelError as error:
        raise UsageError(f"That run's teacher can't be loaded: {error} {cure}") from error
    if fingerprint(teacher.net) != record["weights"]:
        raise UsageError(f"That run's teacher came from {folder}, and is there no more. {cure}")
    logging.info(f"The teacher is {folder} again.")
    return teacher


def with_teacher(model: Trainable, teacher: Trainable) -> Loss:
    teacher.move_to(device_of(model.net))
    program = teacher.build_program(compile=False).test.raw_for_testing()

    def loss(outputs: Any, batch: Batch) -> dict[str, paddle.Tensor]:
        values, gap = (
            model.loss(outputs, batch),
            model.imitation_loss(outputs, program(batch.images)),
        )
        return {**values, "loss": values["loss"] + gap, "loss_teacher": gap}

    return loss
