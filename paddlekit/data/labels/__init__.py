"""The labels of a dataset, and how one kind of label is derived from another."""
