"""A loss that also follows a teacher's outputs."""

from typing import TYPE_CHECKING, Any

import paddle

from paddlekit.core.sample import Batch
from paddlekit.engine.updates import Loss
from paddlekit.nn.programs import device_of

if TYPE_CHECKING:
    from paddlekit.models.base import BaseAPI


def with_teacher(model: "BaseAPI", teacher: "BaseAPI") -> Loss:
    teacher.move_to(device_of(model.net))
    program = teacher.build_program(compile=False).test.raw_for_testing()

    def loss(outputs: Any, batch: Batch) -> dict[str, paddle.Tensor]:
        values, gap = (
            model.loss(outputs, batch),
            model.imitation_loss(outputs, program(batch.images)),
        )
        return {**values, "loss": values["loss"] + gap, "loss_teacher": gap}

    return loss
