"""Rasters that have a place on a map, and shapes in that map's coordinates."""
