"""Goes back to a refitted model's earlier form, where a new run needs val to be unseen."""

import os
from dataclasses import replace
from functools import partial
from typing import cast

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.data.splits.memory import digests_of, unpacked
from paddlekit.engine.start import Start
from paddlekit.options.keywords import Settings
from paddlekit.runtime import logging
from paddlekit.stored.card import ModelCard
from paddlekit.stored.folder import before_refit
from paddlekit.tasks.recipe import card_of
from paddlekit.workflows.plans.plan import FolderRequest


def _earlier_form(source: object, found: FolderData) -> str | None:
    """It loses nothing if the data still has every image that only the refitted model has seen."""
    card = card_of(source) if isinstance(source, str | os.PathLike) else None
    if card is None or (folder := before_refit(card)) is None:
        return None
    added = set(unpacked(card.trained_on)).difference(unpacked(ModelCard.read(folder).trained_on))
    if not added.issubset(digests_of([image for image, _ in found.entries])):
        return None
    logging.info(f"{source} has learned from val too, so this run takes {folder}, which has not.")
    return str(folder)


def with_unseen_val(
    request: FolderRequest, start: Start, found: FolderData
) -> tuple[FolderRequest, Start]:
    """Without this, a run that adds a class would be scored on the new images alone."""
    if start.resumed:
        return request, start
    settings: dict[str, object] = dict(request.settings)
    for name in ("pretrain_weights", "teacher"):
        if earlier := start.group.on_main(partial(_earlier_form, settings.get(name), found)):
            settings[name] = earlier
    if settings == request.settings:
        return request, start
    return replace(request, settings=cast(Settings, settings)).started(request.model)
