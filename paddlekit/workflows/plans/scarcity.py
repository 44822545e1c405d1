"""Decides whether a run ends by learning from its val images too."""

import collections

from paddlekit.data.labels.folder_data import FolderData
from paddlekit.options.choices import Options

REFIT_SHARE = 0.2  # of a run's steps, or of its time limit
LEAST_EPOCHS = 2  # The last stretch is a whole pass at least, which would double a shorter run.

_FEW_IMAGES, _FEW_FOR_A_CLASS, _FEW_FOR_THE_RAREST = 150, 30, 10
_MOST_IMAGES = 5000  # Beyond it, another pass costs more time than a few images are worth.
_LEAST_SECONDS = 30


def is_scarce(found: FolderData) -> bool:
    """Whether we drew val, from so few images, in all or of a class, that the model misses them."""
    train, val = found.splits["train"], found.splits.get("val")
    # Of several folders, some may have a val split of the user's, which must stay unseen.
    if not (val and found.split_digest) or found.parts or len(train) > _MOST_IMAGES:
        return False
    if len(train) < max(_FEW_IMAGES, _FEW_FOR_A_CLASS * len(found.labels)):
        return True
    counts = collections.Counter(name for _, own in train for name in found.classes_of(own))
    return any(
        counts[name] < _FEW_FOR_THE_RAREST for _, own in val for name in found.classes_of(own)
    )


def allows_refit(options: Options) -> bool:
    """Whether the run's `options` leave it free to take further steps after its last evaluation.

    Thresholds for a recall must be measured on the very model that ships, and the user's own hooks
    and optimizer expect one run.
    """
    limit = options.get("time_limit")
    return (
        not (options.get("min_recall") or options.get("callbacks"))
        and isinstance(options.get("optimizer") or "", str)
        and not (isinstance(limit, int | float) and limit < _LEAST_SECONDS)
    )
