"""Scores. Each metric has update, compute and reset."""
