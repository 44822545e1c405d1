"""Transforms for detection."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.transforms.det import ArrangeFasterRCNN as ArrangeFasterRCNN
from paddlekit.paddlex.transforms.det import ArrangeMaskRCNN as ArrangeMaskRCNN
from paddlekit.paddlex.transforms.det import ArrangeYOLOv3 as ArrangeYOLOv3
from paddlekit.paddlex.transforms.det import Compose as Compose
from paddlekit.paddlex.transforms.det import DetTransform as DetTransform
from paddlekit.runtime.lazy import lazy_names
from paddlekit.tasks.det.transforms.batches import BatchRandomShape as BatchRandomShape
from paddlekit.tasks.det.transforms.batches import GenerateYoloTarget as GenerateYoloTarget
from paddlekit.tasks.det.transforms.mixing import Cutmix as Cutmix
from paddlekit.tasks.det.transforms.mixing import MixupImage as MixupImage
from paddlekit.tasks.det.transforms.mixing import Mosaic as Mosaic
from paddlekit.tasks.det.transforms.steps import CLAHE as CLAHE
from paddlekit.tasks.det.transforms.steps import ComposedRCNNTransforms as ComposedRCNNTransforms
from paddlekit.tasks.det.transforms.steps import (
    ComposedYOLOv3Transforms as ComposedYOLOv3Transforms,
)
from paddlekit.tasks.det.transforms.steps import CubicResizeByShort as CubicResizeByShort
from paddlekit.tasks.det.transforms.steps import Normalize as Normalize
from paddlekit.tasks.det.transforms.steps import Padding as Padding
from paddlekit.tasks.det.transforms.steps import RandomCrop as RandomCrop
from paddlekit.tasks.det.transforms.steps import RandomDistort as RandomDistort
from paddlekit.tasks.det.transforms.steps import RandomExpand as RandomExpand
from paddlekit.tasks.det.transforms.steps import RandomHorizontalFlip as RandomHorizontalFlip
from paddlekit.tasks.det.transforms.steps import RandomVerticalFlip as RandomVerticalFlip
from paddlekit.tasks.det.transforms.steps import Resize as Resize
from paddlekit.tasks.det.transforms.steps import ResizeByLong as ResizeByLong
from paddlekit.tasks.det.transforms.steps import ResizeByShort as ResizeByShort
from paddlekit.tasks.det.transforms.steps import SmoothResize as SmoothResize

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
