"""Decides between eager and compiled programs, and proves the compiled ones before training."""

import contextlib

from paddlekit.data.loading.loader import TrainLoader
from paddlekit.engine.trainable import Trainable
from paddlekit.engine.updates import Updater
from paddlekit.errors import TrainingError
from paddlekit.nn.programs import Program, device_of
from paddlekit.options.settings import TrainSettings
from paddlekit.runtime import logging
from paddlekit.runtime.memory import is_out_of_memory


def compiles_by_default(device: str) -> bool:
    """Compile only on GPUs. On a CPU it gains nothing, and loses the tuned convolution."""
    return device != "cpu"


def choose_program(
    model: Trainable, settings: TrainSettings, updater: Updater, loader: TrainLoader
) -> Program:
    """Gives `updater` its train program, and returns the one to validate with."""
    eager, is_auto = model.build_program(compile=False), settings.compile == "auto"
    if not (compiles_by_default(device_of(model.net)) if is_auto else settings.compile):
        return eager.test.raw_for_testing()
    with contextlib.closing(loader.batches(0)) as batches:
        batch = next(batches)
    try:
        compiled = model.build_program(compile=True)
        updater.program = compiled.train
        updater.try_out(batch)
        validating = compiled.test.raw_for_testing()
        validating(batch.images)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        updater.program = eager.train
        updater.try_out(batch)  # if this fails too, compiling is not to blame
        reason = " ".join(str(error).split())[-300:]
        if not is_auto:
            raise TrainingError(
                f"The network can't be compiled; use compile=False. Paddle said: {reason}"
            ) from error
        logging.warning(f"The network can't be compiled, so it runs eagerly. Paddle said: {reason}")
        return eager.test.raw_for_testing()
    return validating
