"""Transforms that move boxes and masks with the image."""
