"""Converting and splitting datasets."""

from paddlekit.tools import convert, split
from paddlekit.tools.convert import *  # noqa: F403
from paddlekit.tools.split import *  # noqa: F403

__all__ = ["convert", "split"]
__all__ += convert.__all__
__all__ += split.__all__
