"""Transforms for classification."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.transforms.cls import ArrangeClassifier as ArrangeClassifier
from paddlekit.paddlex.transforms.cls import ClsTransform as ClsTransform
from paddlekit.paddlex.transforms.cls import Compose as Compose
from paddlekit.runtime.lazy import lazy_names
from paddlekit.tasks.cls.transforms import CenterCrop as CenterCrop
from paddlekit.tasks.cls.transforms import ComposedClsTransforms as ComposedClsTransforms
from paddlekit.tasks.cls.transforms import Normalize as Normalize
from paddlekit.tasks.cls.transforms import RandomCrop as RandomCrop
from paddlekit.tasks.cls.transforms import RandomDistort as RandomDistort
from paddlekit.tasks.cls.transforms import RandomHorizontalFlip as RandomHorizontalFlip
from paddlekit.tasks.cls.transforms import RandomRotate as RandomRotate
from paddlekit.tasks.cls.transforms import RandomVerticalFlip as RandomVerticalFlip
from paddlekit.tasks.cls.transforms import Resize as Resize
from paddlekit.tasks.cls.transforms import ResizeByShort as ResizeByShort
from paddlekit.tasks.cls.transforms import SmoothResize as SmoothResize

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
