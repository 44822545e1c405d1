"""Decodes and writes photos, rasters and label maps."""
