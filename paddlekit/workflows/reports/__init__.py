"""Self-contained pages about a dataset or a model."""
