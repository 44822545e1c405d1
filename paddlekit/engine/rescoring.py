"""Reads a resumed run's `best_model` for scoring again, and gives it its new scores."""

import contextlib
import dataclasses
import math
from typing import Any

from paddlekit.core import folder as files
from paddlekit.core.card import ModelCard
from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.group import Group
from paddlekit.engine.run_folder import RunFolder
from paddlekit.errors import DataError, ModelError
from paddlekit.utils import logging
from paddlekit.utils.text import read_json

_ROUNDING = 1e-5


def read_best(folder: RunFolder, group: Group) -> tuple[Checkpoint | None, float | None]:
    """With the val loss that it stored, which shows a change of data that its score may not."""

    def read() -> tuple[dict[str, Any] | None, float | None]:
        try:
            best, loss = Checkpoint.read(folder.best_model), None
        except ModelError as error:
            logging.warning(f"{error} The next evaluation decides the best model.")
            return None, None
        with contextlib.suppress(DataError, OSError, LookupError, TypeError, ValueError):
            loss = float(read_json(folder.best_model / files.EVAL_DETAILS)["loss"])
        return best.to_plain(), loss

    plain, loss = group.on_main(read)
    return (Checkpoint.from_plain(plain) if plain else None), loss


def agree(value: float, earlier: float | None) -> bool:
    return earlier is not None and math.isclose(value, earlier, rel_tol=_ROUNDING)


def rescored(
    best: Checkpoint, run: ModelCard, name: str, details: dict[str, Any], score: float
) -> Checkpoint:
    """It takes the run's transforms and record too, as the score is true only with those."""
    card = dataclasses.replace(
        best.card,
        eval_metrics={name: score},
        score_threshold=details.get("score_threshold"),
        class_thresholds=details.get("class_thresholds"),
        transforms=run.transforms,
        to_rgb=run.to_rgb,
        upright=run.upright,
        recipe=run.recipe,
        trained_on=best.card.trained_on or run.trained_on,
    )
    state = best.state and dataclasses.replace(
        best.state, progress=dataclasses.replace(best.state.progress, best_score=score)
    )
    return dataclasses.replace(best, card=card, state=state, eval_details=details)
