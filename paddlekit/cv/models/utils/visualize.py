"""The drawing functions, under the names that PaddleX defines them by."""

from paddlekit.det import draw_pr_curve
from paddlekit.det import visualize as visualize_detection
from paddlekit.errors import UsageError
from paddlekit.io.imaging.label_maps import VOC_COLOURS
from paddlekit.runtime import checks
from paddlekit.seg import visualize as visualize_segmentation

__all__ = ["draw_pr_curve", "get_color_map_list", "visualize_detection", "visualize_segmentation"]


def get_color_map_list(num_classes: int) -> list[list[int]]:
    """Pascal VOC's colour for each class."""
    if checks.whole_number("num_classes", num_classes, 0) > len(VOC_COLOURS):
        raise UsageError(f"There are colours for {len(VOC_COLOURS)} classes, not {num_classes}.")
    return VOC_COLOURS[:num_classes].tolist()
