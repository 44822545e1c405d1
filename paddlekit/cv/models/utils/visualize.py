"""The drawing functions, under the names that PaddleX defines them by."""

from paddlekit.det import draw_pr_curve
from paddlekit.det import visualize as visualize_detection
from paddlekit.paddlex.api.seg_pictures import get_color_map_list
from paddlekit.seg import visualize as visualize_segmentation

__all__ = ["draw_pr_curve", "get_color_map_list", "visualize_detection", "visualize_segmentation"]
