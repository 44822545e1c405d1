"""Converting and splitting datasets, and clustering their boxes."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.v2.datasets import YOLOAnchorCluster as YOLOAnchorCluster
from paddlekit.paddlex.v2.tools import dataset_conversion as dataset_conversion
from paddlekit.runtime.lazy import lazy_names
from paddlekit.tools import convert as convert
from paddlekit.tools import dataset_split as dataset_split
from paddlekit.tools import split as split

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
