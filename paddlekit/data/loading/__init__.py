"""Datasets, and the loader that makes training batches of them."""
