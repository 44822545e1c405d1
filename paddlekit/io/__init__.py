"""Reads and writes files of each kind, and knows nothing of datasets or models."""
