"""What a recipe defines if its model, or a part of that, can be fitted again without steps."""

from typing import TYPE_CHECKING

from paddlekit.data.labels.folder_data import Entry
from paddlekit.inference.decoder import Outputs
from paddlekit.preprocessing.base import Chain

if TYPE_CHECKING:  # An export is scored by its stored folds without Paddle.
    from paddlekit.models.base import BaseAPI
    from paddlekit.nn.feature_cache import FeatureCache

Folded = list[tuple[Entry, Outputs]]
"""Images, each with the outputs of a fit that saw neither it nor its look-alikes."""


class ClosedForm:
    """A base class for a recipe. Such a fit is cheap, so every image can be left out in turn."""

    @property
    def is_all_closed_form(self) -> bool:
        """Whether that fit gives all that the model learns, so that it needs no further steps."""
        raise NotImplementedError

    def refit(self, model: "BaseAPI", transforms: Chain, cache: "FeatureCache | None") -> Folded:
        """Fit that part to the recipe's training images. Gives nothing if the model lacks one."""
        raise NotImplementedError
