"""Generated pictures of shapes, for trying things out."""

from typing import TYPE_CHECKING

from paddlekit.data.generated import SHAPES as SHAPES
from paddlekit.data.generated import draw_scene as draw_scene
from paddlekit.data.generated import draw_shape as draw_shape
from paddlekit.data.generated import generate_instances as generate_instances
from paddlekit.data.generated import generate_label_maps as generate_label_maps
from paddlekit.data.generated import generate_scenes as generate_scenes
from paddlekit.data.generated import generate_shapes as generate_shapes
from paddlekit.runtime.lazy import lazy_names

if not TYPE_CHECKING:  # which would take any misspelt name for one of these
    __getattr__, __dir__ = lazy_names(__name__)
