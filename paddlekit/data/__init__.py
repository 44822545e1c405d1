"""Labelled images on disk, and the loader that makes batches of them. It knows no task."""
