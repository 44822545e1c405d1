"""Converting and splitting datasets."""

from typing import TYPE_CHECKING

from paddlekit.runtime.lazy import lazy_names
from paddlekit.tools import convert as convert
from paddlekit.tools import split as split
from paddlekit.tools.convert import *  # noqa: F403
from paddlekit.tools.split import *  # noqa: F403

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
