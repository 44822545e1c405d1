"""Fetches, reads and fits weights."""
