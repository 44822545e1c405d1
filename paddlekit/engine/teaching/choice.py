"""Opens and checks a run's teacher, and finds it again on resuming."""

import os
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import cast

from paddlekit.engine.checkpoint import TrainState
from paddlekit.engine.run_folder import RunFolder, set_aside_versions
from paddlekit.engine.teaching.teacher import Teacher
from paddlekit.engine.trainable import Trainable
from paddlekit.errors import ModelError, UsageError
from paddlekit.inference.protocols import HasPipeline
from paddlekit.runtime import checks, logging
from paddlekit.stored.folder import open_model_folder

LoadModel = Callable[[Path], Trainable]


def as_teacher(given: object, load: LoadModel) -> Teacher:
    if isinstance(given, str | os.PathLike):
        given = _opened(Path(given), load)
    if not hasattr(given, "pipeline"):
        raise UsageError("teacher must be a model's folder, or another live model.")
    if (teacher := Teacher(cast(HasPipeline, given))).card.is_end_to_end:
        raise UsageError("A one-file export can't teach. Give its checkpoint or a plain export.")
    return teacher


def _opened(path: Path, load: LoadModel) -> HasPipeline:
    if open_model_folder(path)[1].kind == "checkpoint":
        return load(path)
    # An export's decoder is found among the tasks, which lie above the engine.
    return pkgutil.resolve_name("paddlekit.loading:load_model")(path.absolute())


def check_classes(teacher: Teacher, model_type: str, labels: list[str]) -> None:
    card, decoder = teacher.card, teacher.decoder
    theirs, count = decoder.dataset_labels, card.num_classes - decoder.first_class
    if card.model_type != model_type:
        fault = f"it is a {card.model_type}, and the student a {model_type}"
    elif count != len(labels) or theirs not in (None, labels):
        known = checks.first_few(theirs, 20) if theirs else f"{count} classes"
        fault = f"it has {known}, and the data has {checks.first_few(labels, 20)}"
    else:
        return
    raise UsageError(f"teacher must be for the same task and labels, but {fault}.")


def check_teacher(teacher: Teacher, model: Trainable, labels: list[str]) -> None:
    if teacher.model is model:
        raise UsageError("teacher must be another live model than the one that learns.")
    check_classes(teacher, model.card.model_type, labels)
    if teacher.card.input_channel != model.card.input_channel:
        raise UsageError("teacher must take images of as many channels as the student does.")
    if lacking := model.decoder_class.lacking_in(type(teacher.decoder)):
        raise UsageError(f"The student learns {lacking}, which the teacher does not give.")


def teacher_record(teacher: Teacher) -> dict[str, object]:
    """What a checkpoint stores so that a resumed run can find the same teacher."""
    return {"folder": teacher.card.folder, "weights": teacher.fingerprint()}


def resumed_teacher(state: TrainState, load: LoadModel) -> Teacher | None:
    """Load the teacher that the checkpoint records, if it records one."""
    cure = "Pass it again with teacher=, or go on without one with teacher=None."
    if not (record := state.settings.get("teacher")):
        return None
    if not (folder := record["folder"]):
        raise UsageError(f"That run had a teacher, which came from no folder. {cure}")
    # A run that is saved into its teacher's save_dir has moved that teacher aside.
    failure = None
    for place in (Path(folder), *set_aside_versions(Path(folder))):
        try:
            teacher = Teacher(_opened(place, load))
        except ModelError as error:
            failure = failure or error
            continue
        if teacher.fingerprint() == record["weights"]:
            logging.info(f"The teacher is {place} again.")
            return teacher
    if failure:
        raise UsageError(f"That run's teacher can't be loaded: {failure} {cure}") from failure
    raise UsageError(f"That run's teacher came from {folder}, and is there no more. {cure}")


def names_own_teacher(given: object, state: TrainState, run: RunFolder) -> bool:
    """Whether `given` is where the resumed run found its teacher, before it saved itself there."""
    record = state.settings.get("teacher")
    if not (isinstance(given, str | os.PathLike) and record and record["folder"]):
        return False
    path, recorded = Path(given), Path(record["folder"])
    is_same = recorded.name == path.name and (
        run.holds(recorded) or recorded in set_aside_versions(path.absolute())
    )
    return is_same and run.holds(path)
