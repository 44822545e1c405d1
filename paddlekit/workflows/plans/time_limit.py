"""Ends a run before its time limit, where the rest would only be filled with idle steps."""

import time
from dataclasses import replace

from paddlekit.engine.start import Start
from paddlekit.options.keywords import Settings
from paddlekit.runtime import clock, logging
from paddlekit.tasks.recipe import Recipe
from paddlekit.tasks.search import DEFAULT_SECONDS

_SLOWER_MACHINE = 1.5  # The work is counted and not timed, so it may take this much longer.


def ending_early(start: Start, recipe: Recipe, size: int, spared: float) -> tuple[Start, Settings]:
    """The run without the user's limit, and the recipe's own limit, if it needs one.

    `spared` is the share of a limit that the run needs after its recipe's training.
    """
    if not (limit := start.choices.time_limit):
        return start, {}
    shorter: Settings = {}
    if not recipe.has_nothing_to_gain:
        training = _SLOWER_MACHINE * recipe.useful_gflop(size) / recipe.budget.speed
        needed = start.group.on_main(lambda: time.monotonic() - clock.started() + training)
        if (needed := max(DEFAULT_SECONDS, needed / (1 - spared))) >= limit:
            return start, {}
        shorter["time_limit"] = round(needed)
    logging.info("More time would not improve this model, so the run ends before its limit.")
    user = {name: value for name, value in start.choices.user.items() if name != "time_limit"}
    return replace(start, choices=replace(start.choices, user=user)), shorter
