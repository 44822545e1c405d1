"""Transforms that move a label map with the image."""
