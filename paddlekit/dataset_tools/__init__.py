"""Loads, converts and splits a dataset folder of any format, for any task."""
