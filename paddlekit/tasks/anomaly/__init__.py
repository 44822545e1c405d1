"""Anomaly detection: how unlike the good images an image is, and where."""
