"""PaddleX's helpers for scoring and drawing results."""

from paddlekit.cv.models.utils import seg_eval, visualize

__all__ = ["seg_eval", "visualize"]
