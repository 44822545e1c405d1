"""Scores, from truth and predictions as plain data."""
