"""PaddleX 2's longer paths to the same names. `paddlex.imports` has the deepest."""

from typing import TYPE_CHECKING

from paddlekit.runtime.lazy import lazy_names
from paddlekit.v2 import datasets as datasets
from paddlekit.v2 import models as models
from paddlekit.v2 import transforms as transforms

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
