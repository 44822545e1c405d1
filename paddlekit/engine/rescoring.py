"""Reads a resumed run's `best_model` for scoring again, and gives it its new scores."""

import contextlib
import dataclasses
import math
from typing import NamedTuple

from paddlekit.engine.checkpoint import Checkpoint
from paddlekit.engine.group import Group
from paddlekit.engine.run_folder import RunFolder
from paddlekit.errors import DataError, ModelError
from paddlekit.inference.learning import Details
from paddlekit.io.text.encodings import read_json
from paddlekit.io.text.plain import to_plain
from paddlekit.runtime import logging
from paddlekit.stored import folder as files
from paddlekit.stored.card import ModelCard

_ROUNDING = 1e-5


class Stored(NamedTuple):
    """More of best_model's evaluation, since other val data may give the very same score."""

    loss: float = math.nan
    support: list[int] | None = None


def read_best(folder: RunFolder, group: Group) -> tuple[Checkpoint | None, Stored]:
    def read() -> tuple[dict[str, object] | None, float, list[int] | None]:
        try:
            best, stored = Checkpoint.read(folder.best_model), Stored()
        except ModelError as error:
            logging.warning(f"{error} The next evaluation decides the best model.")
            return None, math.nan, None
        with contextlib.suppress(DataError, OSError, LookupError, TypeError, ValueError):
            details = read_json(folder.best_model / files.EVAL_DETAILS)
            stored = Stored(float(details["loss"]), details.get("support"))
        return best.to_plain(), stored.loss, stored.support

    plain, loss, support = group.on_main(read)
    return (Checkpoint.from_plain(plain) if plain else None), Stored(loss, support)


def agree(value: float, earlier: float) -> bool:
    return math.isclose(value, earlier, rel_tol=_ROUNDING)


def is_same_val(best: ModelCard, stored: Stored, run: ModelCard, details: Details) -> bool:
    return (
        agree(details["loss"], stored.loss)
        and to_plain(details.get("support")) == stored.support
        and best.recipe.get("split_digest") == run.recipe.get("split_digest")
    )


def rescored(
    best: Checkpoint, run: ModelCard, name: str, details: Details, score: float
) -> Checkpoint:
    """`best` with its new score, and with the run's transforms and record, which that needs."""
    card = dataclasses.replace(
        best.card,
        eval_metrics={name: score},
        score_threshold=details.get("score_threshold"),
        class_thresholds=details.get("class_thresholds"),
        operating_point=run.operating_point,
        transforms=run.transforms,
        to_rgb=run.to_rgb,
        upright=run.upright,
        recipe=run.recipe,
        training_data=run.training_data,
        trained_on=best.card.trained_on or run.trained_on,
    )
    state = best.state and dataclasses.replace(
        best.state, progress=dataclasses.replace(best.state.progress, best_score=score)
    )
    return dataclasses.replace(best, card=card, state=state, eval_details=dict(details))
