"""PaddleX 2's transforms, each of which serves every task."""

from typing import TYPE_CHECKING

from paddlekit.paddlex.v2 import operators as operators
from paddlekit.paddlex.v2.compose import Compose as Compose
from paddlekit.paddlex.v2.compose import arrange_transforms as arrange_transforms
from paddlekit.paddlex.v2.compose import build_transforms as build_transforms
from paddlekit.paddlex.v2.operators import ArrangeClassifier as ArrangeClassifier
from paddlekit.paddlex.v2.operators import ArrangeDetector as ArrangeDetector
from paddlekit.paddlex.v2.operators import ArrangeSegmenter as ArrangeSegmenter
from paddlekit.paddlex.v2.operators import BatchRandomResize as BatchRandomResize
from paddlekit.paddlex.v2.operators import BatchRandomResizeByShort as BatchRandomResizeByShort
from paddlekit.paddlex.v2.operators import CenterCrop as CenterCrop
from paddlekit.paddlex.v2.operators import Decode as Decode
from paddlekit.paddlex.v2.operators import MixupImage as MixupImage
from paddlekit.paddlex.v2.operators import Normalize as Normalize
from paddlekit.paddlex.v2.operators import Padding as Padding
from paddlekit.paddlex.v2.operators import RandomBlur as RandomBlur
from paddlekit.paddlex.v2.operators import RandomCrop as RandomCrop
from paddlekit.paddlex.v2.operators import RandomDistort as RandomDistort
from paddlekit.paddlex.v2.operators import RandomExpand as RandomExpand
from paddlekit.paddlex.v2.operators import RandomHorizontalFlip as RandomHorizontalFlip
from paddlekit.paddlex.v2.operators import RandomResize as RandomResize
from paddlekit.paddlex.v2.operators import RandomResizeByShort as RandomResizeByShort
from paddlekit.paddlex.v2.operators import RandomScaleAspect as RandomScaleAspect
from paddlekit.paddlex.v2.operators import RandomVerticalFlip as RandomVerticalFlip
from paddlekit.paddlex.v2.operators import Resize as Resize
from paddlekit.paddlex.v2.operators import ResizeByLong as ResizeByLong
from paddlekit.paddlex.v2.operators import ResizeByShort as ResizeByShort
from paddlekit.paddlex.v2.operators import Transform as Transform
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
