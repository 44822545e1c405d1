"""Image transforms. Each task has its names in `paddlekit.<task>.transforms`."""

from typing import TYPE_CHECKING, NoReturn

from paddlekit.cls import transforms as cls_transforms
from paddlekit.det import transforms as det_transforms
from paddlekit.paddlex.api.transform_building import arrange_transforms, build_transforms
from paddlekit.paddlex.api.transform_preview import visualize
from paddlekit.preprocessing.base import Transform
from paddlekit.runtime.lazy import no_such_name
from paddlekit.seg import transforms as seg_transforms

__all__ = [
    "Transform",
    "arrange_transforms",
    "build_transforms",
    "cls_transforms",
    "det_transforms",
    "seg_transforms",
    "visualize",
]


def _refuse(name: str) -> NoReturn:
    """PaddleX 2's scripts look for their transforms here."""
    raise no_such_name(__name__, name, __all__)


if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__ = _refuse
