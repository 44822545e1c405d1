"""Generated pictures of shapes, for trying things out."""

from paddlekit.data.generated import (
    SHAPES,
    draw_scene,
    draw_shape,
    generate_instances,
    generate_label_maps,
    generate_scenes,
    generate_shapes,
)

__all__ = [
    "SHAPES",
    "draw_scene",
    "draw_shape",
    "generate_instances",
    "generate_label_maps",
    "generate_scenes",
    "generate_shapes",
]
