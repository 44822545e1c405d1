"""PaddleX 2.1's interface: `import paddlekit.v2 as pdx`. docs/migrating.md has the differences."""

from typing import TYPE_CHECKING

from paddlekit import utils as utils
from paddlekit.cv.models.utils.visualize import visualize_detection as visualize_det
from paddlekit.paddlex.v2.loading import load_model as load_model
from paddlekit.paddlex.v2.settings import share_settings
from paddlekit.paddlex.v2.tools import visualize_segmentation as visualize_seg
from paddlekit.runtime.lazy import forwarded_names
from paddlekit.v2 import cls, cv, datasets, deploy, det, models, seg, tools, transforms
from paddlekit.version import __version__ as __version__

__all__ = [
    "__version__",
    "cls",
    "cv",
    "datasets",
    "deploy",
    "det",
    "load_model",
    "models",
    "seg",
    "tools",
    "transforms",
    "utils",
    "visualize_det",
    "visualize_seg",
]

if TYPE_CHECKING:
    from paddlekit import env_info as env_info
    from paddlekit import log_level as log_level
    from paddlekit import pretrain_dir as pretrain_dir
else:  # A type checker would take any misspelt name for one of these.
    __getattr__ = forwarded_names(__name__, __all__)
    share_settings(__name__)
