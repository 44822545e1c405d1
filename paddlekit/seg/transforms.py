"""Transforms for semantic segmentation."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.transforms.seg import ArrangeSegmenter as ArrangeSegmenter
from paddlekit.paddlex.transforms.seg import Compose as Compose
from paddlekit.paddlex.transforms.seg import SegTransform as SegTransform
from paddlekit.runtime.lazy import lazy_names
from paddlekit.tasks.seg.transforms.steps import Clip as Clip
from paddlekit.tasks.seg.transforms.steps import ComposedSegTransforms as ComposedSegTransforms
from paddlekit.tasks.seg.transforms.steps import Normalize as Normalize
from paddlekit.tasks.seg.transforms.steps import Padding as Padding
from paddlekit.tasks.seg.transforms.steps import RandomBlur as RandomBlur
from paddlekit.tasks.seg.transforms.steps import RandomDistort as RandomDistort
from paddlekit.tasks.seg.transforms.steps import RandomHorizontalFlip as RandomHorizontalFlip
from paddlekit.tasks.seg.transforms.steps import RandomPaddingCrop as RandomPaddingCrop
from paddlekit.tasks.seg.transforms.steps import RandomQuarterTurn as RandomQuarterTurn
from paddlekit.tasks.seg.transforms.steps import RandomRotate as RandomRotate
from paddlekit.tasks.seg.transforms.steps import RandomScaleAspect as RandomScaleAspect
from paddlekit.tasks.seg.transforms.steps import RandomVerticalFlip as RandomVerticalFlip
from paddlekit.tasks.seg.transforms.steps import Resize as Resize
from paddlekit.tasks.seg.transforms.steps import ResizeByLong as ResizeByLong
from paddlekit.tasks.seg.transforms.steps import ResizeByShort as ResizeByShort
from paddlekit.tasks.seg.transforms.steps import ResizeRangeScaling as ResizeRangeScaling
from paddlekit.tasks.seg.transforms.steps import ResizeStepScaling as ResizeStepScaling

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
