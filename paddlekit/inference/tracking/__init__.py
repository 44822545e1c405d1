"""Gives objects ids across frames, and counts them."""

from paddlekit.inference.tracking.counting import TrackingError, checked_line
from paddlekit.inference.tracking.tracker import Following, Tracker

__all__ = ["Following", "Tracker", "TrackingError", "checked_line"]
