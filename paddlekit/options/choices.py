"""Who chose each option of a run, and whose choice counts."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field

from paddlekit.errors import UsageError
from paddlekit.options.settings import USERS_OPTIMIZER, TrainSettings, implied_schedule
from paddlekit.runtime import checks

Options = Mapping[str, object]
"""Values for some of the fields of `TrainSettings`, by name."""


class Chooser(enum.Enum):
    """The sources of an option's value. An earlier one overrides a later one."""

    USER = "you"
    RESUMED_RUN = "the resumed run"
    RECIPE = "the recipe"


@dataclass(frozen=True)
class Choices:
    """The options of a run, kept apart by their source."""

    user: Options
    resumed: Options = field(default_factory=dict)
    recipe: Options = field(default_factory=dict)

    @property
    def values(self) -> dict[str, object]:
        """The value that counts for each option that somebody chose."""
        return {**self.recipe, **self.resumed, **self.user}

    @property
    def epochs(self) -> int:
        return checks.whole_number("num_epochs", self.values["num_epochs"])

    @property
    def time_limit(self) -> float | None:
        limit = self.values.get("time_limit")
        return None if limit is None else checks.number("time_limit", limit, 1)

    def chooser_of(self, name: str) -> Chooser | None:
        """Who decided that option, or None if it keeps the model's default."""
        sources = zip(Chooser, (self.user, self.resumed, self.recipe), strict=True)
        return next((chooser for chooser, options in sources if name in options), None)

    def settings(self, defaults: Options) -> TrainSettings:
        """The checked settings. The model's `defaults` fill in what nobody chose."""
        if self.resumed.get("optimizer") == USERS_OPTIMIZER and "optimizer" not in self.user:
            raise UsageError(
                "That run used an optimizer of your own. Pass it again with optimizer=."
            )
        anew = {**self.recipe, **self.user}
        if implied_schedule(anew) == "piecewise":
            defaults = {**defaults, "lr_schedule": "piecewise"}
        settings = TrainSettings.of({**defaults, **self.values})
        # A warm-up that was made for a higher rate would start above the new rate.
        start = settings.warmup_start_lr
        is_inherited = "learning_rate" in anew and "warmup_start_lr" not in anew
        if is_inherited and start > settings.learning_rate:
            earlier = checks.number("learning_rate", {**defaults, **self.resumed}["learning_rate"])
            settings.warmup_start_lr = settings.learning_rate * (start / max(earlier, start))
        return settings
