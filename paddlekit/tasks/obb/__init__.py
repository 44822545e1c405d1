"""Rotated boxes: detection, with an angle for each object."""
