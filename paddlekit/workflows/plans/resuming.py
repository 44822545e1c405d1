"""Finds the run that `resume` means."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import msgspec

from paddlekit.engine.checkpoint import TrainState
from paddlekit.engine.group import Group
from paddlekit.engine.run_folder import RunFolder
from paddlekit.engine.session import LATEST, find_checkpoint, with_moved_models
from paddlekit.errors import ModelError
from paddlekit.io.atomic import PathLike
from paddlekit.options.keywords import Settings
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import open_model_folder
from paddlekit.workflows.plans.plan import Request, ResumedRun, RunRecord


def resume_request(resume: bool | PathLike) -> PathLike | None:
    """What `resume_checkpoint` takes."""
    return LATEST if resume is True else resume or None


def resumed_folder(request: Request, group: Group) -> str | None:
    def find() -> str | None:
        folder = find_checkpoint(request.resume_from, RunFolder(request.save_dir))
        return None if folder is None else str(folder)

    return None if request.resume_from is None else group.on_main(find)


def time_limit_of(folder: Path) -> float | None:
    state = TrainState.read(folder)
    return state.settings.get("time_limit") if state else None


def with_sources_found(request: Request, resumed: ResumedRun | None) -> Request:
    """Its teacher and first weights may be checkpoints that the run itself has set aside."""
    state = TrainState.read(resumed.folder) if resumed else None
    settings = with_moved_models(request.settings, state, RunFolder(request.save_dir))
    return replace(request, settings=cast(Settings, settings))


def resumed_run(request: Request, group: Group) -> ResumedRun | None:
    if (folder := resumed_folder(request, group)) is None:
        return None
    card = ModelCard(**group.on_main(lambda: vars(open_model_folder(folder)[1])))
    if not card.recipe:
        raise ModelError(
            f"{folder} was trained by a script with transforms of its own. Resume it there, with "
            "resume_checkpoint=, or start a new run with it as pretrain_weights."
        )
    limit = group.on_main(lambda: time_limit_of(Path(folder)))
    try:
        record = msgspec.convert({"split_digest": None, **card.recipe}, RunRecord)
        return ResumedRun(card, record, Path(folder), limit)
    except msgspec.ValidationError as error:
        raise ModelError(
            f"The recipe in {Path(folder, files.CARD)} is damaged: {error}. Restore the file."
        ) from error
